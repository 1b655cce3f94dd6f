"""A working copy of one of upstream's real trees, with stand-ins for TensorRT, CUDA and what needs them.

docs/nvidia.md says how to prepare the checkout and the Python that these take.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest

STAND_INS = Path(__file__).with_name("stand_ins")
_SEEDED_FILES = Path(__file__).with_name("seeded_files.py")


class Upstream:
    """The tree as `make build` would leave it, and a scratch folder with one model's files."""

    def __init__(self, release, folder, model="resnet50"):
        variable = f"MLCONFORM_TEST_NVIDIA_{release.replace('.', '_').upper()}"
        if not os.environ.get(variable):
            pytest.skip(f"set {variable} to a closed/NVIDIA folder")
        self.release = release
        self.is_legacy = release < "v5.1"
        self._original = Path(os.environ[variable])
        self.root = shutil.copytree(self._original, folder / "NVIDIA", symlinks=True)
        self.scratch = folder / "scratch"
        self.env = {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
        uses_torch = model != "resnet50" and not self.is_legacy
        self._add_programs(folder / "bin", _python_line(os.environ[f"{variable}_PYTHON"], uses_torch))
        trtllm = self.root / ("3rdparty/trtllm" if release >= "v6.0" else "build/TRTLLM")
        shutil.copytree(STAND_INS / "TRTLLM", trtllm, dirs_exist_ok=True)
        self.run("python3", _SEEDED_FILES, model, self.scratch)
        if model == "resnet50" and not self.is_legacy:  # Upstream dropped it, so its users must add this too.
            with (self.root / "code/plugin/plugin_map.py").open("a") as plugins:
                plugins.write("\nbase_plugin_map[Benchmark.ResNet50] = []\n")

    @property
    def activated_env(self):
        """As in a shell where the suite's virtual environment, which has no TensorRT, was activated."""
        return {"PATH": f"{Path(sys.executable).parent}:{self.env['PATH']}", "VIRTUAL_ENV": sys.prefix}

    def lab(self, *keys):
        lines = [f'checkout = "{self.root}"', f'scratch = "{self.scratch}"', *keys]
        return "\n".join(["[impl.up]", 'kind = "nvidia"', *lines, ""])

    def run(self, *argv, input="", **variables):
        environment = {
            "MLPERF_SCRATCH_PATH": str(self.scratch),
            "EXTERNAL_USER": "1",
            **self.env,
            **variables,
        }
        done = subprocess.run(
            argv, cwd=self.root, env=environment, input=input, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def register(self, name, *, stubs=False):
        answers = f"{name}\n{'y' if stubs else 'n'}\n"
        self.run("python3", "-m", "scripts.custom_systems.add_custom_system", input=answers)

    def edits(self):
        """The files that differ from the given tree's, by anyone's doing, or are new among its sources."""
        before, after = _digests(self._original), _digests(self.root)
        added = {path for path in after.keys() - before.keys() if path.parts[0] in ("code", "configs")}
        return sorted(map(str, added | {path for path in before if before[path] != after.get(path)}))

    def _add_programs(self, folder, python):
        scripts = {
            folder / "curl": "exit 7",
            folder / "sudo": "exit 0",
            folder / "nvidia-smi": f'{python} -S {STAND_INS / "nvidia_smi.py"} "$@"',
            self.root / "build/bin/harness_default": f'{python} {STAND_INS / "harness.py"} "$@"',
            **{folder / name: f'{python} "$@"' for name in ("python3", "python3.8", "python3.10")},
        }
        for kind in ("bert", "llm"):
            line = f'{python} {STAND_INS / "strict_harness.py"} {kind} "$@"'
            scripts[self.root / f"build/bin/harness_{kind}"] = line
        if not self.is_legacy:
            # Upstream installs a benchmark's requirements unless the folder of its environment is there.
            for path in self.root.glob("docker/common/requirements/requirements.*.txt"):
                name = path.stem.removeprefix("requirements.")
                scripts[self.root / f".{name}_{platform.machine()}/bin/python3"] = f'{python} "$@"'
        for path, line in scripts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.write_text(f"#!/bin/sh\n{line}\n")
            path.chmod(0o755)


def _python_line(python, uses_torch):
    """Only this Python sees the stand-ins, as only the one in NVIDIA's image has TensorRT."""
    folders = [STAND_INS, STAND_INS / "TRTLLM", *([] if uses_torch else [STAND_INS / "unused_torch"])]
    variables = f"PYTHONPATH={shlex.quote(':'.join(map(str, folders)))} PIP_NO_INDEX=1 HF_HUB_OFFLINE=1"
    # Without LD_LIBRARY_PATH, on which the Makefile may put another libpython first.
    return f"unset LD_LIBRARY_PATH; export {variables}; exec {shlex.quote(python)}"


def _digests(root):
    files = (path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {
        path.relative_to(root): path.readlink() if path.is_symlink() else sha256(path.read_bytes()).digest()
        for path in files
    }
