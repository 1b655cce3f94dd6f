"""Surroundings that nobody is there to mend at night."""

import base64
import os
import re
import shutil
import subprocess
import sys

import pytest

from mlconform.report import load_run
from tests.support.harness import lab_entry
from tests.support.reports import cell, run, save
from tests.support.rigs import held_to_file_rights
from tests.support.suite import CHECKOUT, MLCONFORM

LATIN_1 = os.fsdecode(b"caf\xe9")


@pytest.fixture
def plain_user(tmp_path, child_environment):
    def start(*arguments, **variables):
        argv = [*held_to_file_rights(), *MLCONFORM, *arguments]
        env = child_environment() | variables
        return subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)

    (tmp_path / "lab.toml").write_text(lab_entry(build=None))
    return start


def test_unreadable_folders_among_runs(plain_user, tmp_path):
    save(run(cell()), tmp_path / "runs/one")
    (tmp_path / "runs/lost+found").mkdir(mode=0)
    assert plain_user("run", "--baseline=runs").returncode == 0
    assert load_run(tmp_path / "reports/latest").run.warnings == []
    (tmp_path / "runs/private").mkdir(mode=0)
    assert "runs/private cannot be read" in plain_user("run", "--baseline=runs").stdout
    refused = plain_user("report", "runs", "--out=site")  # It may hold tonight's failure.
    assert (refused.returncode, "runs/private cannot be read" in refused.stderr) == (2, True)


@pytest.mark.parametrize("name", ["locks", "locks/below", "lab.toml"])
def test_an_unwritable_lock_folder_is_named(plain_user, tmp_path, name):
    (tmp_path / "locks").mkdir(mode=0o555)
    done = plain_user("run", MLCONFORM_LOCK_DIR=str(tmp_path / name))
    assert done.returncode == 4
    assert f"The lock folder {tmp_path / name} cannot be written" in done.stderr


@pytest.mark.parametrize(("harness", "status"), [("", 0), ("sys.exit(3)", 1)])
@pytest.mark.parametrize(
    "program",
    [[*MLCONFORM, "run"], [*MLCONFORM, "run", "-n2"], [sys.executable, "-m", "pytest", CHECKOUT / "suites"]],
    ids=["run", "xdist", "pytest"],
)
def test_a_run_outlives_the_reader_of_its_output(tmp_path, child_environment, program, harness, status):
    (tmp_path / "lab.toml").write_text(lab_entry(build=None, harness=harness))
    argv = [*program, f"--lab={tmp_path}/lab.toml", f"--report-dir={tmp_path}/run", "-p", "no:cacheprovider"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=tmp_path, env=child_environment(), **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", status)
    assert load_run(tmp_path / "run").run.finished


def test_folder_names_that_are_not_utf8(conform, mlconform, tmp_path):
    conform(lab=lab_entry(build=None))
    shutil.copytree(tmp_path / "run-1", tmp_path / LATIN_1 / "night")
    shutil.copy(tmp_path / "lab.toml", tmp_path / LATIN_1)
    (save(run(), tmp_path / LATIN_1 / "broken") / "report.json").write_text("{")
    assert "xdist cannot hand it to its workers" in conform(f"--baseline={LATIN_1}", "-n2").out
    result = conform(f"--baseline={LATIN_1}", f"--lab={LATIN_1}/lab.toml")
    assert (result.ret, result.cell["status"]) == (0, "pass"), result.out
    assert "caf\\xe9/broken" in result.report["run"]["warnings"][0]
    merged = mlconform("report", f"{LATIN_1}/night", f"--out={LATIN_1}/site", "--json")
    assert (merged.ret, merged.json["out"]) == (0, "caf\\xe9/site")
    refused = conform(f"--report-dir={LATIN_1}/new")
    assert (refused.ret, "caf\\xe9/new is not UTF-8" in refused.out) == (4, True)


def test_a_lab_too_large_for_one_report_is_refused_before_anything_is_lost(mlconform, tmp_path):
    save(run(*(cell(impl=f"impl-{n}", host="lab-0") for n in range(200))), tmp_path / "run")
    assert mlconform("report", "run", "--out=site").ret == 0
    (tmp_path / "lab.toml").write_text("".join(f'[host.lab-{n}]\ngpus = ["h100"]\n' for n in range(200)))
    result = mlconform("report", "run", "--out=site", "--lab=lab.toml")
    assert (result.ret, "over the limit of 30,000 absent cells" in result.stderr) == (2, True)
    assert (tmp_path / "site" / load_run(tmp_path / "site").cells[0].stages["build"].log).is_file()


def test_no_secret_is_left_in_a_runs_folder_and_a_model_keeps_its_name(conform):
    leaks = """
Path(log_dir, 'environ').write_bytes(Path('/proc/self/environ').read_bytes())
Path(log_dir, 'wide.txt').write_text('pass' + 'word=swordfish' + '3', 'utf-16')
Path(log_dir, 'dump.bin').write_bytes(b'\\0\\1 HF_' + b'TOKEN=swordfish' + b'4\\0tail')
config = json.loads(os.environ['DOCKER_AUTH_CONFIG'])
print(os.environ['SLURM_JWT'], config, config['auths']['registry']['auth'], 'sword' + 'fish2')
"""
    encoded = base64.b64encode(b"me:swordfish2").decode()
    env = {
        "SLURM_JWT": "swordfish1",
        "DOCKER_AUTH_CONFIG": f'{{"auths": {{"registry": {{"auth": "{encoded}"}}}}}}',
    }
    env |= {"MODEL_KEY": "resnet50", "WHICH_KEY": "resnet50", "HOST_KEY": "lab-host"}
    result = conform("--host-name=lab-host-1", lab=lab_entry(build=None, harness=leaks), env=env)
    assert (result.ret, result.cell["model"], result.cell["host"]) == (0, "resnet50", "lab-host-1"), (
        result.out
    )
    everything = b"".join(path.read_bytes() for path in result.run_dir.rglob("*") if path.is_file())
    assert not re.findall(rb"swordfish\d|" + encoded.encode(), everything.replace(b"\0", b""))
    dump = result.run_dir / result.cell["loadgen_dir"] / "dump.bin"
    assert dump.read_bytes() == b"\0\1 HF_TOKEN=**********\0tail"
