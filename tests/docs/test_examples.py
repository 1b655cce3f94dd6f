"""Every fenced block of the manual is held to the product. A block that nothing here claims fails.

The word after the fence marks a block, and is all that most blocks need:

    sh        Our commands are run, and must succeed. commands.py lists those that can only be parsed.
              Another's program is never run, and must be one of `FOREIGN`.
    console   Each `$ ` line is typed, and must print what is shown. `...` stands for anything.
    toml      It is loaded as a lab file, a signature file or part of a catalog, as its keys suggest.
    ini, crontab    The commands in it are treated as `sh`.

For any other block, or one that needs files around it, write a function above the last two tests, and put
`@holds(PAGE, SOME_TEXT_OF_THE_BLOCK)` on it. It may take `block` and any fixtures.
What needs torch, such as the tutorial, is run by test_with_torch.py.
"""

import configparser
import inspect
import json
import re
import shlex
import shutil
import struct
import subprocess
import sys
import textwrap
from dataclasses import replace
from functools import cache

import pytest

from mlconform import cli
from mlconform.catalog import gpus as gpu_catalog
from mlconform.catalog.markers import load_markers
from mlconform.catalog.models import all_models
from mlconform.diagnosis import check_signature_files
from mlconform.diagnosis.loading import built_in_signatures
from mlconform.files import tomllib
from mlconform.lab.labfile import load_lab
from mlconform.options import RunOptions
from mlconform.report import load_past, publish
from tests.docs.commands import is_ours, lacks, needs_torch
from tests.docs.pages import (
    PAGES,
    TUTORIAL,
    Block,
    block_with,
    blocks_in,
    blocks_of,
    commands_in,
    exchanges_in,
    prose_of,
    script_of,
    shows,
)
from tests.docs.terminal import HOST, Terminal
from tests.support import harness, reports
from tests.support.rigs import require_programs
from tests.support.suite import CHECKOUT

BLOCKS = blocks_of(*PAGES)
FOREIGN = {
    *(".", "cd", "export", "mkdir"),
    *("git", "make", "mlc", "mlcr", "npm", "npx", "pip", "python3", "systemctl"),
}
FAILED_LOG = """\
Traceback (most recent call last):
  File "main.py", line 3, in <module>
    import tiles
ModuleNotFoundError: No module named 'tiles'
make: *** [Makefile:12: run] Error 1
"""
CLAIMS = []


def holds(page, text=""):
    def claim(check):
        CLAIMS.append((page, text, check))
        return check

    return claim


def check_for(block):
    claimed = [check for page, text, check in CLAIMS if page == block.page and text in block.text]
    if block.language == "console" and not claimed and not any(shown for _, shown in exchanges_in(block)):
        return check_commands
    by_language = {"console": check_console, "toml": check_toml, "ini": check_unit}
    by_language |= {"sh": check_commands, "crontab": check_commands}
    return claimed[0] if claimed else by_language.get(block.language)


def test_every_block_is_held():
    unheld = [str(block) for block in BLOCKS if not check_for(block)]
    assert unheld == [], "The top of this file says how to mark a block."


def test_every_claim_finds_its_block():
    found = {check_for(block) for block in BLOCKS}
    assert [check.__name__ for _, _, check in CLAIMS if check not in found] == []


def test_no_fence_is_passed_over():
    assert [page for page in PAGES if re.search(r"^[ >]*(```|~~~)", prose_of(page), flags=re.M)] == []


def test_a_new_block_is_not_held_until_it_is_marked():
    page = "```python\nx\n```\n\n1. Then:\n\n   ~~~\n   y\n   ~~~\n\n```sh\nls\n```\n"
    assert [(block.text, check_for(block)) for block in blocks_in("docs/new.md", page)] == [
        ("x\n", None),
        ("y\n", None),
        ("ls\n", check_commands),
    ]


@pytest.mark.parametrize(
    ("shown", "same"),
    [
        ("one  two\nthree", True),
        ("...\ntwo\n...", True),
        ("one ... two three ...", True),
        ("one two", False),
        ("two three", False),
        ("... three ... one", False),
        ("... wo ...", False),
    ],
)
def test_shown_output_is_compared_word_for_word(shown, same):
    assert shows(shown, "one two three\n") == same


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("pytest -m gtpj --checkout=x", "not a marker"),
        ("pytest --checkout=x --gpu=rtx4091", "rtx4091"),
        ("pytest tests/gone.py", "tests/gone.py"),
        ("pytest tests -m quik", "quik"),
        ("mlconform lab -- --retries=many", "--retries"),
        ("mlconform doctor --checkout=x --model=gtpj", "gtpj"),
        ("mlconform prune --kep=3", "--kep"),
        ("pip install '.[bultin]'", "bultin"),
        ("make tests", "tests"),
        ("export MLCONFORM_" + "MISSPELT=1", "MISSPELT"),
        ("git clone <a repository> here", "placeholder"),
        ("sbatch night.sh", "FOREIGN"),
    ],
)
@pytest.mark.usefixtures("child_environment")
def test_a_wrong_command_is_found(line, complaint, request):
    with pytest.raises(AssertionError, match=complaint):
        check_commands(Block("README.md", 1, "sh", line), request)


# Commands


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


@pytest.fixture
def clone(tmp_path_factory, child_environment):
    terminal = Terminal(tmp_path_factory.mktemp("clone"), child_environment())
    terminal.become_clone()
    return terminal


@pytest.fixture
def lab(gpus, tmp_path_factory, child_environment):
    """A clone on a host with a simulated RTX 4090, and the log of a failed build."""
    gpus("rtx4090")
    terminal = Terminal(tmp_path_factory.mktemp("lab"), child_environment())
    terminal.become_clone()
    terminal.write("build.log", FAILED_LOG)
    return terminal


# TOML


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


# Blocks that need more


def install_stand_in(terminal, name, arguments):
    """A program that serves the real LoadGen soundly. `arguments` are those of tests/support/harness.py."""
    path = terminal.write(
        name, f'#!/bin/sh\nHARNESS= BUILD= exec "{sys.executable}" "{harness.__file__}" {arguments}\n'
    )
    path.chmod(0o755)


@holds("docs/extending.md", "Implementation[")
@holds("docs/extending.md", "[project.entry-points")
@holds("docs/extending.md", "[impl.acme]")
def check_added_kind(block, terminal):
    """Each of the three blocks is tried together with the other two."""
    source, project, lab_file = (
        block_with(block.page, text).text
        for text in ("Implementation[", "[project.entry-points", "[impl.acme]")
    )
    [(group, points)] = tomllib.loads(project)["project"]["entry-points"].items()
    [(kind, target)] = points.items()
    terminal.write(f"site/{target.partition(':')[0]}.py", source)
    terminal.write("site/acme-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    terminal.write("site/acme-1.dist-info/entry_points.txt", f"[{group}]\n{kind} = {target}\n")
    terminal.write("lab.toml", lab_file)
    install_stand_in(terminal, "acme-harness", 'run resnet50 "$1" "$2" .')
    terminal.env["PYTHONPATH"] = str(terminal.folder / "site")

    if block.text == project:
        planned = terminal.succeed("mlconform plan --impl=acme --gpu=h100 --model=resnet50 --json").json
        assert {"Offline", "Server"} <= {
            c["scenario"] for c in planned["cells"] if c["prediction"] == "untested"
        }
    else:
        scenario = "Offline" if block.text == source else "Server"
        result = terminal.succeed(f"mlconform run -m 'resnet50 and {scenario}'")
        assert result.statuses == {f"acme-resnet50-{scenario}-cpu": "pass"}
        assert result.cell["unproven"] == []


@holds("docs/extending.md", "def test_")
def check_added_test(block, terminal):
    [name] = re.findall(r"def (test_\w+)", block.text)
    terminal.write("suites/test_ours.py", block.text)
    late = "issue = lambda samples: (time.sleep(0.1), answer(samples))"  # ResNet-50's bound is 15 ms.
    entries = [
        harness.lab_entry("prompt", ["gptj"], ["Offline", "Server"], build=None),  # GPT-J's is 20 s.
        harness.lab_entry("late", ["resnet50"], ["Server"], build=None, harness=late),
    ]
    terminal.write("lab.toml", "".join(entries))

    result = terminal.type("mlconform run -v")

    outcomes = dict(re.findall(rf"::{name}\[(\S+)\] (\w+)", result.stdout))
    assert outcomes == {"prompt-gptj-Server-cpu": "PASSED", "late-resnet50-Server-cpu": "FAILED"}, result.out
    assert result.statuses["late-resnet50-Server-cpu"] == "error"


@holds("docs/command.md", "[impl.")
def check_command_entry(block, terminal):
    terminal.write("lab.toml", block.text)
    install_stand_in(terminal, "build.sh", 'build "$1" "$2"')
    install_stand_in(terminal, "run.sh", 'run "$1" "$2" "$4" "$5"')
    install_stand_in(terminal, "accuracy.sh", 'accuracy "$1" "$2" "$4" "$5"')
    terminal.write("score.py", "import json, sys\njson.load(open(sys.argv[1]))\nprint('accuracy=76.5%')")
    terminal.add_program("python3", f'exec "{sys.executable}" "$@"')
    scored = "verify" in block.text

    result = terminal.succeed("mlconform run -m offline" + " --full-accuracy" * scored)

    assert result.cell["stages"]["accuracy" if scored else "answers"]["status"] == "pass"


@holds("docs/doctor.md", "$ mlconform doctor")
def check_cut_checkpoint(block, terminal):
    """Whatever else `doctor` finds on this host, such as too little memory, may come first."""
    has, wanted = (int(size.replace(",", "")) for size in re.findall(r"\d+(?:,\d{3})+", block.text))
    terminal.write("data/gptj/config.json", '{"model_type": "gptj"}')
    for number, (length, whole) in enumerate([(300, 300), (has, wanted), (300, 300)], 1):
        tensor = {"dtype": "U8", "shape": [whole - 208], "data_offsets": [0, whole - 208]}
        with (terminal.folder / f"data/gptj/model-{number:05}-of-00003.safetensors").open("wb") as shard:
            shard.write(struct.pack("<Q", 200) + json.dumps({"w": tensor}).ljust(200).encode())
            shard.truncate(length)  # It takes no room on the disk.
    terminal.replay(replace(block, text=block.text.replace("\n", "\n...\n", 1)), root=terminal.folder)


@holds("docs/explain.md", "$ mlconform explain")
def check_explained_log(block, terminal):
    terminal.write("run.log", FAILED_LOG)
    terminal.replay(block)


@holds("docs/troubleshooting.md")
def check_signature_example(block):
    """tests/diagnosis/test_signatures.py shows that each example gets the cause that stands below it."""
    examples = {textwrap.dedent(each.rule.example).strip() for each in built_in_signatures()}
    assert block.text.strip() in examples


def short_server_run(terminal):
    """The folder of the harness stage, with the default rate of queries."""
    terminal.write("lab.toml", harness.lab_entry(scenarios=["Server"], build=None, server_qps=10))
    result = terminal.succeed("mlconform run")
    return (result.run_dir / result.cell["stages"]["harness"]["log"]).parent


@holds("docs/loadgen.md", "min_query_count")
def check_user_conf(block, terminal):
    written = (short_server_run(terminal) / "user.conf").read_text()
    assert shows(re.sub(r"(?<=max_duration = )\d+", "...", block.text), written), written


@holds("docs/loadgen.md", "$ mlconform loadgen")
def check_judged_folder(block, terminal):
    [(typed, shown)] = exchanges_in(block)
    shutil.copytree(short_server_run(terminal), terminal.folder / shlex.split(typed)[2])

    printed, shown = terminal.succeed(typed).json, json.loads(shown.replace(", ...", ""))

    shown["metric"]["value"] = printed["metric"]["value"]
    assert shown == {key: printed[key] for key in shown}


@holds("docs/changes.md", "failing since")
def check_onset(block, tmp_path):
    publish(reports.run(reports.cell(), day=1, driver="570.86", id="1"), tmp_path / "1")
    past, tonight = (
        load_past([tmp_path / "1"]),
        reports.run(reports.cell("fail"), day=2, driver="580.65", id="2"),
    )
    comparison = publish(tonight, tmp_path / "2", baseline=past.baseline, history=past.history)
    assert block.text in reports.summary(tonight, tmp_path, comparison, width=200)


@holds("docs/nightly.md", '{"include"')
def check_job_matrix(block, terminal):
    terminal.write("lab.toml", block_with(block.page, "[host.").text)
    assert terminal.succeed("mlconform lab --matrix").json == json.loads(block.text)


@holds("docs/nvidia-tutorial.md", "sed -i")
@holds("docs/nvidia-tutorial.md", "make build")
@holds("docs/nvidia-tutorial.md", "docker commit")
def check_setup_step(block, terminal):
    """tests/nvidia holds the commands of `setup` to NVIDIA's source."""
    ask = block_with(block.page, "mlconform setup").text.strip()
    assert block.text.strip() in [step["command"] for step in terminal.succeed(f"{ask} --json").json["steps"]]


@holds("README.md", "weights seeded")
def check_sample_matrix(block, terminal):
    """It is an excerpt, so each of its lines must be printed somewhere."""
    sample = shlex.quote(str(CHECKOUT / "reports/sample"))
    printed = terminal.succeed(f"mlconform report {sample} --out=out").stdout
    assert [
        line for line in block.text.splitlines() if line and not shows(f"... {line} ...", printed)
    ] == [], printed


# Last, as every claim must have been made by now.


def fixtures_for(block):
    return list(inspect.signature(check_for(block)).parameters)


HELD = [
    block for block in BLOCKS if check_for(block) and (block.page, block.language) != (TUTORIAL, "console")
]
TYPED = [block for block in HELD if {"terminal", "request"}.intersection(fixtures_for(block))]


@pytest.mark.parametrize("block", [block for block in HELD if block not in TYPED], ids=str)
def test_example_that_is_read(block, request):
    check_for(block)(*map(request.getfixturevalue, fixtures_for(block)))


@pytest.mark.usefixtures("child_environment")
@pytest.mark.parametrize("block", TYPED, ids=str)
def test_example_that_is_typed(block, request):
    check_for(block)(*map(request.getfixturevalue, fixtures_for(block)))
