"""The checks of single blocks that need files around them, or that show output."""

import json
import re
import shlex
import shutil
import struct
import sys
import textwrap
from dataclasses import replace

from mlconform.diagnosis.loading import built_in_signatures
from mlconform.files import tomllib
from mlconform.report import load_past, publish
from tests.docs.pages import (
    block_with,
    exchanges_in,
    shows,
)
from tests.docs.terminal import FAILED_LOG
from tests.support import harness, reports
from tests.support.suite import CHECKOUT

CLAIMS = []


def holds(page, text=""):
    def claim(check):
        CLAIMS.append((page, text, check))
        return check

    return claim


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
