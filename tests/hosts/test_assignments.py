"""From the lab file and the flags to the list of jobs, and what is refused before any is submitted."""

from pathlib import Path

import pytest

from mlconform.cli import main
from mlconform.errors import InputError
from mlconform.lab.labfile import load_lab
from mlconform.slurm.assignments import Assignment, assign
from mlconform.slurm.submission import prepare

LAB = """
[host.Lab-1]
gpus = ["NVIDIA A100-SXM4-80GB", "L4", "l4"]
[host.bench]
gpus = ["Prototype X"]
uncatalogued = true
[slurm]
gpus = ["h100"]
"""


@pytest.fixture
def lab_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab.toml").write_text(LAB)
    return tmp_path / "lab.toml"


@pytest.mark.parametrize(
    ("flags", "labels"),
    [
        ({}, ["a100-80gb@Lab-1", "l4@Lab-1", "prototype-x@bench", "h100"]),
        ({"hosts": ["lab-1"]}, ["a100-80gb@Lab-1", "l4@Lab-1"]),
        ({"gpus": ["A100", "Prototype X"]}, ["a100-80gb@Lab-1", "prototype-x@bench"]),
        ({"gpus": ["RTX 4090"]}, ["rtx4090"]),
    ],
)
def test_a_job_for_each_kind_of_each_host(lab_file, flags, labels):
    assert [each.label for each in assign(load_lab(lab_file), **flags)] == labels


@pytest.mark.parametrize(
    ("gpu", "offered", "gres"),
    [
        ("h100", ["nvidia_h100_80gb_hbm3", "nvidia_l4"], "--gres=gpu:nvidia_h100_80gb_hbm3:1"),
        ("h100", ["H100", "h100"], "--gres=gpu:h100:1"),
        ("a10", ["a100"], "--gres=gpu:a10:1"),
        ("cpu", ["a100"], None),
    ],
)
def test_slurms_name_for_a_gpu_is_recognised(lab_file, gpu, offered, gres):
    options = prepare(Assignment(gpu), load_lab(lab_file), Path("/out"), [], {"node": offered}).options
    assert next((option for option in options if option.startswith("--gres")), None) == gres


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[host.a]\ngpus = ["rtx4900"]', "Unknown GPU 'rtx4900'. Did you mean"),
        ('[host.a]\ngpus = "h100"', "gpus"),
        ('[host.a]\ngpus = ["h100"]\nnode = "a b"', "node"),
        ('[host.a]\ngpu = ["h100"]', "Did you mean 'gpus'"),
        ('[slurm]\ngpus = ["h1000"]', "give its type in `gres`"),
        ("[slurm]\nstart_timeout = nan", "start_timeout"),
        ("[slurm]\nrun_timeout = inf", "run_timeout"),
        ("[slurm]\ngpu_count = 0", "gpu_count"),
        ('[slurm]\nsbatch_options = ["--mem", "4G"]', "one long option"),
        ('[slurm]\nsbatch_options = ["--wait"]', "could not be followed"),
    ],
)
def test_a_bad_lab_file_is_refused_by_name(lab_file, text, complaint):
    lab_file.write_text(text)
    with pytest.raises(InputError, match=complaint) as caught:
        load_lab(lab_file)
    assert str(lab_file) in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--host=lab-2"], "Did you mean 'Lab-1'"),
        (["--gpu=h1000"], "Unknown GPU"),
        (["--host=bench", "--gpu=l4"], "lists no l4 for bench"),
        (["--matrix", "--gpu=h100"], "A CI job needs a host"),
        (["--", "--report-dir=x"], "cannot be passed on"),
        (["--report-dir=."], "already in use"),
        (["--baseline=nowhere"], "does not exist"),
        ([], "sbatch is not on PATH"),
    ],
)
def test_bad_flags_are_refused(lab_file, arguments, complaint, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert main(["lab", *arguments]) == 2
    assert complaint in capsys.readouterr().err
    assert list(lab_file.parent.glob("reports")) == []


def test_a_lab_with_nothing_to_run_is_no_success(lab_file, capsys):
    lab_file.write_text("")
    assert main(["lab"]) == 2
    assert "lists no host and no GPU" in capsys.readouterr().err
