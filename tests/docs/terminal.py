"""A reader's terminal, in which an example cannot install, submit or fetch anything."""

import os
import re
import shutil
import subprocess
import sys

from tests.docs.pages import exchanges_in, shows
from tests.support.suite import CHECKOUT, Result

HOST = "lab-1"
FAILED_LOG = """\
Traceback (most recent call last):
  File "main.py", line 3, in <module>
    import tiles
ModuleNotFoundError: No module named 'tiles'
make: *** [Makefile:12: run] Error 1
"""
_PROGRAMS = ("bash", "cat", "ls", "tail")


class Terminal:
    """PATH has our two commands and a few harmless ones, and no GPU or Docker of this host is in reach."""

    def __init__(self, home, environment):
        self.folder = home / "work"
        self.folder.mkdir()
        self.status = 0
        self.programs = home / "bin"
        self.programs.mkdir()
        for name in ("mlconform", "pytest"):
            self.add_program(name, f'exec "{sys.executable}" -m {name} "$@"')
        for name in _PROGRAMS:
            (self.programs / name).symlink_to(shutil.which(name))
        self.env = {
            **environment,
            **({} if "SIMULATED_NVML" in environment else {"CUDA_VISIBLE_DEVICES": ""}),
            "PATH": str(self.programs),
            "DOCKER_HOST": f"unix://{home}/no-docker",
            "HF_HUB_OFFLINE": "1",
            "SLURMD_NODENAME": HOST,
            "COLUMNS": "100",
            "LC_ALL": "C.UTF-8",
        }

    def add_program(self, name, script):
        (path := self.programs / name).write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def become_clone(self):
        """What `pytest` needs of one. Reports then go here, and a developer's own lab file is not found."""
        shutil.copytree(CHECKOUT / "suites", self.folder / "suites")
        for name in ("pyproject.toml", "conftest.py"):
            shutil.copy(CHECKOUT / name, self.folder)

    def type(self, line, **variables):
        done = subprocess.run(
            [self.programs / "bash", "-c", f"(exit {self.status}); {line}"],
            cwd=self.folder,
            env={**self.env, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        self.status = done.returncode
        return Result(done.returncode, done.stdout, done.stderr, self.folder / "reports/latest")

    def succeed(self, line, **variables):
        result = self.type(line, **variables)
        assert result.ret == 0, f"$ {line}\n{result.out}"
        return result

    def replay(self, block, *, root=None):
        """Types a `console` block, and holds standard output to it. The folder `root` stands for `/`."""
        for typed, shown in exchanges_in(block):
            result = self.type(re.sub(r"(?<=[ =])/(?=\w)", f"{root}/", typed) if root else typed)
            printed = _less_slowdowns(result.stdout.replace(f"{root}/", os.sep) if root else result.stdout)
            assert shows(shown, printed), f"{block} shows:\n{shown}\nBut `{typed}` printed:\n{result.out}"
            assert shown or result.ret == 0, f"{block}: `{typed}` failed:\n{result.out}"


def _less_slowdowns(output):
    """On a busy host, a comparison also lists a cell as slower."""
    return re.sub(r"^  slower .*\n(?: {4}.*\n)*|\d+ slower, |, \d+ slower", "", output, flags=re.M)
