"""The checks that a block gets by the word after its fence: commands, units and TOML."""

import configparser
import re
import shlex
import shutil
import subprocess
from functools import cache

from mlconform import cli
from mlconform.catalog import gpus as gpu_catalog
from mlconform.catalog.markers import load_markers
from mlconform.catalog.models import all_models
from mlconform.diagnosis import check_signature_files
from mlconform.files import tomllib
from mlconform.lab.labfile import load_lab
from mlconform.options import RunOptions
from tests.docs.commands import is_ours, lacks, needs_torch
from tests.docs.pages import (
    commands_in,
    script_of,
)
from tests.docs.terminal import HOST
from tests.support import harness
from tests.support.rigs import require_programs
from tests.support.suite import CHECKOUT

FOREIGN = {
    *(".", "cd", "export", "mkdir"),
    *("git", "make", "mlc", "mlcr", "npm", "npx", "pip", "python3", "systemctl"),
}


def check_commands(block, request):
    script = script_of(block)
    assert not re.search(r"<\w[^<>\n]*>", script), "A shell takes a <placeholder> for two redirections."
    syntax = subprocess.run(["bash", "-n"], input=script, capture_output=True, text=True)
    assert syntax.returncode == 0, syntax.stderr
    for name in re.findall(r"\bMLCONFORM_\w+", script):
        assert is_read(name), f"Nothing reads {name}."
    for command in commands_in(script):
        if not is_ours(command):
            check_foreign(command)
        elif lacks(command) or needs_torch(block, command):
            parse(command, request.getfixturevalue("clone"))
        else:
            run(command, request.getfixturevalue("lab"))


def check_console(block, terminal):
    assert not any(map(lacks, commands_in(script_of(block)))), "Show this without `$ ` and output, as `sh`."
    terminal.replay(block)


def check_unit(block, request, tmp_path):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(block.text)
    assert unit.has_option("Service", "ExecStart") or unit.has_option("Timer", "OnCalendar")
    check_commands(block, request)
    if unit.has_section("Timer"):
        require_programs("systemd-analyze")
        subprocess.run(["systemd-analyze", "calendar", unit["Timer"]["OnCalendar"]], check=True)


def run(command, lab):
    """With a stand-in harness for the models that it names, and with earlier runs if it reads any."""
    models = [name for name in all_models() if name in str(command)] or ["resnet50"]
    lab.write(
        "lab.toml", f'{harness.lab_entry(models=models, build=None)}[host.{HOST}]\ngpus = ["rtx4090"]\n'
    )
    if re.search(r"reports|runs/", str(command)):
        last_night = lab.type("pytest --time-budget=0.001s")  # So that it has cells to finish, and no speeds.
        assert set(last_night.statuses.values()) == {"not-run"}, last_night.out
        for copy in (f"runs/{HOST}", "last-site"):
            shutil.copytree(last_night.run_dir, lab.folder / copy, dirs_exist_ok=True)
    lab.succeed(str(command))


def parse(command, terminal):
    """Nothing is built or started: pytest stops after collecting, and a subcommand after its parser."""
    subcommand, *rest = command.arguments or [""]
    if any(word.split("/")[0] == "tests" for word in command.arguments):
        parse_own_tests(command.arguments, terminal)
    elif command.program == "pytest" or subcommand == "run":
        terminal.succeed(f"{command} --collect-only")  # It exits with 5 if nothing is selected.
    elif subcommand == "lab":
        passed_on = rest[rest.index("--") + 1 :] if "--" in rest else []
        terminal.succeed(shlex.join(["mlconform", "lab", "--dry-run", "--gpu=h100", *rest]))
        terminal.succeed(shlex.join(["mlconform", "run", "--collect-only", *passed_on]))
    else:
        # It may well object to the missing checkout, but not to its arguments.
        result = terminal.type(str(command))
        assert result.ret != cli.USAGE_ERROR, f"$ {command}\n{result.out}"


def parse_own_tests(arguments, terminal):
    """Collecting them could import torch, so pytest only lists the markers that it would know."""
    words = []
    for word in arguments:
        found = list(CHECKOUT.glob(word.partition("::")[0])) if word.split("/")[0] == "tests" else [word]
        assert found, f"There is no {word}."
        words += map(str, found)
    listed = terminal.succeed(shlex.join(["pytest", "--markers", *words])).stdout
    known = {"and", "or", "not", *re.findall(r"@pytest\.mark\.(\w+)", listed)}
    expression = words[words.index("-m") + 1] if "-m" in words else ""
    assert [name for name in re.findall(r"\w+", expression) if name not in known] == []


def check_foreign(command):
    assert command.program in FOREIGN, f"{command.program} is not in FOREIGN, the programs that are not run."
    if command.program == "make":
        targets = re.findall(r"^([\w-]+):", (CHECKOUT / "Makefile").read_text(), flags=re.M)
        assert [word for word in command.arguments if "=" not in word and word not in targets] == []
    elif command.program == "pip":
        known = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        extras = ",".join(re.findall(r"\.\[(.*?)\]", str(command)))
        assert [extra for extra in extras.split(",") if extra and extra not in known] == []


@cache
def code():
    return "".join(path.read_text() for part in ("src", "tests") for path in (CHECKOUT / part).rglob("*.py"))


def is_read(variable):
    """Some tests make the name from a word, and NVIDIA's from a release."""
    stem = re.sub(r"(?<=_NVIDIA_)V\d_\d(_PYTHON)?$", "{", variable)
    return stem in code() or f'"{variable.removeprefix("MLCONFORM_TEST_")}"' in code()


def check_toml(block, tmp_path):
    tables, path = tomllib.loads(block.text), tmp_path / "example.toml"
    path.write_text(block.text)
    if "signature" in tables:
        check_signature_files([path])
    elif "model" in tables or re.search(r"^\[\[impl\.", block.text, flags=re.M):
        path.write_text((CHECKOUT / "markers.toml").read_text() + block.text)
        load_markers(path)
    elif all("sm" in table for table in tables.values()):
        assert gpu_catalog._read_entries(path)
    else:
        assert load_lab(path).implementations([], RunOptions())
