"""Where `make` runs: the host's Python and variables, a container's rights, and a Jetson."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from mlconform.implementations.nvidia import host_checks
from mlconform.implementations.nvidia.environment import host_variables
from tests.nvidia.trees import cell
from tests.support.suite import CHECKOUT

RESNET = ("-m", "resnet50 and offline")
_SHOW = (
    "from mlconform.implementations.nvidia.environment import *; "
    "print(host_variables().get('PATH', 'unchanged'), *unset_variables())"
)


def make_venv(folder, *modules):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [packages] = folder.glob("lib/python*/site-packages")
    for module in modules:
        (packages / f"{module}.py").touch()
    return packages


@pytest.mark.parametrize("has_tensorrt", [False, True])
def test_the_suites_environment_leaves_the_path_unless_it_has_tensorrt(tmp_path, has_tensorrt):
    packages = make_venv(tmp_path / "ours", *["tensorrt"] * has_tensorrt)
    (packages / "borrowed.pth").write_text(f"{CHECKOUT / 'src'}\n{sysconfig.get_path('purelib')}\n")
    (tmp_path / "link").symlink_to(tmp_path / "ours")
    (tmp_path / "tensorrt.py").touch()  # Any Python finds this one, so it says nothing for ours.
    environment = {
        "PATH": f"{tmp_path}/link/bin/:/theirs/bin:{tmp_path}/ours/bin",
        "VIRTUAL_ENV": str(tmp_path / "link"),
        "PYTHONPATH": str(tmp_path),
    }
    shown = subprocess.check_output([tmp_path / "ours/bin/python", "-c", _SHOW], env=environment, text=True)
    assert shown.strip() == ("unchanged" if has_tensorrt else "/theirs/bin VIRTUAL_ENV")


@pytest.mark.skipif(sys.prefix == sys.base_prefix, reason="the tests run in no virtual environment")
def test_make_finds_the_other_python_from_an_activated_environment(legacy, conform, tmp_path):
    make_venv(tmp_path / "theirs")
    legacy.before(
        "run_harness", "import shutil; record({'action': 'look', 'python': shutil.which('python3')})"
    )
    path = f"{sys.prefix}/bin:{tmp_path}/theirs/bin:{os.environ['PATH']}"
    run = conform(*RESNET, lab=legacy.lab(), env={"PATH": path, "VIRTUAL_ENV": sys.prefix})

    assert run.cell["status"] == "pass", run.out
    assert legacy.calls("look")[0]["python"] == f"{tmp_path}/theirs/bin/python3"
    assert not [call for call in legacy.calls() if "VIRTUAL_ENV" in call.get("env", ())]


def test_preflight_asks_the_python_that_make_will_choose(tree, tmp_path):
    tree.write("Makefile.const", "PYTHON3_CMD := $(shell which python3)")
    tree.write("code/common/harness.py", "import tensorrt")
    make_venv(tmp_path / "bare")
    make_venv(tmp_path / "whole", "tensorrt", "nvmitten")

    [finding] = tree.implementation(env={"PATH": f"{tmp_path}/bare/bin"}).check(None)
    assert (finding.severity, finding.category) == ("error", "dependency")
    assert f"{tmp_path}/bare/bin/python3, which has no tensorrt" in finding.message
    assert "pip" not in finding.fix
    assert tree.implementation(env={"PATH": f"{tmp_path}/whole/bin"}).check(None) == []


def test_proxies_and_mpi_settings_are_passed_on_and_the_harness_reaches_its_own_server(monkeypatch):
    given = {"https_proxy": "http://proxy:3128", "OMPI_MCA_coll_hcoll_enable": "0", "no_proxy": ".lab"}
    for name, value in {**given, "CI_JOB_TOKEN": "secret"}.items():
        monkeypatch.setenv(name, value)
    variables = host_variables()
    assert variables.items() >= {**given, "no_proxy": ".lab,localhost,127.0.0.1,0.0.0.0"}.items()
    assert "CI_JOB_TOKEN" not in variables


def test_a_jetson_is_named_by_its_index_and_mpirun_accepts_root(legacy, gpus, conform):
    gpus(("Orin (nvgpu)", 87, 0))
    conform(*RESNET, "-m", "resnet50 and offline and build", lab=legacy.lab())
    [variables] = [call["env"] for call in legacy.calls()]
    assert variables["CUDA_VISIBLE_DEVICES"] == "0"
    assert variables["OMPI_ALLOW_RUN_AS_ROOT"] == variables["OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"] == "1"


def warnings(tree, which, **keys):
    return [f.message for f in host_checks.check_workload(tree.implementation(**keys)._workload(which))]


def documented_keys():
    from mlconform.files import tomllib

    example = (CHECKOUT / "docs/nvidia.md").read_text().partition("```toml\n")[2].partition("```")[0]
    [entry] = tomllib.loads(example)["impl"].values()
    return {key: value for key, value in entry.items() if key not in ("kind", "checkout", "scratch")}


def test_an_image_on_hopper_needs_the_rights_that_the_manual_gives_it(tree):
    tree.register(gpu="NVIDIA H100 80GB HBM3")
    tree.classes("numa_config = '0:0-63'")
    slider, numa = warnings(tree, cell(gpu="h100"), image="nv")
    assert "SYS_ADMIN" in slider
    assert "set_mempolicy" in numa
    assert warnings(tree, cell(gpu="rtx4090"), image="nv") == warnings(tree, cell(gpu="h100")) == []
    assert warnings(tree, cell(gpu="h100"), **documented_keys()) == []


def test_a_first_run_needs_a_network_and_whisper_needs_the_checkout_at_work(new_tree, monkeypatch):
    monkeypatch.setattr(host_checks, "CHECKOUT_IN_CONTAINER", Path("/nowhere"))
    new_tree.write("docker/common/requirements/requirements.llm.txt", "httpx")
    new_tree.write("code/whisper/tensorrt/builder.py", "script = '/nowhere/code/whisper/tensorrt/convert.py'")
    assert ["has no network" in text for text in warnings(new_tree, cell("whisper"), image="nv")] == [True]
    assert warnings(new_tree, cell("whisper"), image="nv", network="host") == []
    assert ["wherever the checkout is" in text for text in warnings(new_tree, cell("whisper"))] == [True]
