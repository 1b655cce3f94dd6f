"""The commands that `setup` prints for the image and the build, through upstream's real Makefiles.

`make -n` says what each would run. Each release is skipped unless it is given, as docs/nvidia.md says.
"""

import json
import os
import re
import shutil
import subprocess

import pytest

from mlconform.catalog import gates
from mlconform.catalog.gpus import require_gpu
from mlconform.cli import main
from mlconform.implementations.nvidia.releases import BENCHMARKS, RELEASES
from tests.nvidia.test_upstream_supplies import NEVER_RUN

GPUS = ("rtx3090", "rtx4090", "h200", "b200", "rtx5090")


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def root(release, tmp_path, monkeypatch):
    variable = f"MLCONFORM_TEST_NVIDIA_{release.replace('.', '_').upper()}"
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to a closed/NVIDIA folder")
    (programs := tmp_path / "bin").mkdir()
    for name, line in {
        **dict.fromkeys(NEVER_RUN, "exit 1"),
        # As the host's first card, it is another than the one that the steps are for.
        "nvidia-smi": 'case "$*" in *compute_cap*) echo 7.5;; *) echo "Driver Version: 580";; esac',
        "make": f'exec {shutil.which("make")} -n ARCH=x86_64 "$@"',
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{line}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    monkeypatch.setenv("MLPERF_SCRATCH_PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    copy = shutil.copytree(os.environ[variable], tmp_path / "NVIDIA", symlinks=True)
    if (clone := copy / "3rdparty/trtllm").is_dir():  # v6.0 calls TensorRT-LLM's own Makefile.
        (clone / "docker").mkdir(exist_ok=True)
        (clone / "docker/Makefile").write_text("release_build:\n\techo $(BUILD_WHEEL_ARGS)\n")
    return copy


def test_the_printed_commands_start_the_container_and_build_for_the_card(root, release, capsys):
    makefile, checked = (root / "Makefile.build").read_text(), set()
    for model, gpu in ((model, gpu) for model in gates.offered("nvidia", release) for gpu in GPUS):
        (root / "Makefile.build").write_text(makefile)
        if main(["setup", f"--gpu={gpu}", f"--model={model}", f"--checkout={root}", "--json"]):
            continue
        steps = json.loads(capsys.readouterr().out)["steps"]
        commands = [s["command"] for s in steps if re.match(r"Build|Add SM", s["title"]) and s["command"]]
        if (script := "\n".join(commands)) in checked:
            continue
        checked.add(script)
        done = subprocess.run(["bash", "-ec", script], cwd=root, capture_output=True, text=True)
        would_run = done.stdout.replace("\\\n", " ")

        assert done.returncode == 0, (model, gpu, done.stderr)
        if "prebuild" in script:
            [launch] = re.findall(r"docker run .*--name mlperf-v\d-\d .*", would_run)
            assert not re.search(r" -v\s+-", launch), "a mount has no name"
            assert "gitlab-master" not in launch
        if BENCHMARKS[model].uses_trtllm:
            lists = re.findall(r' -a="?([\w;-]*)', would_run)
            assert lists
            assert all(str(require_gpu(gpu).sm) in sms for sms in lists), (model, gpu, lists)
    assert len(checked) > 1
