"""The variables that `make` gets on the host, and the Python that it will find with them."""

import os
import re
import shutil
import site
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from mlconform.execution.command import Command

# What NVIDIA's images and its README set, for a suite that is started inside such a container, and what
# the `pip install` of a benchmark's first run needs on a closed network.
_FORWARDED = re.compile(
    r"ENV|HF_HOME|HF_HUB_OFFLINE|LIBRARY_PATH|CUDA_MODULE_LOADING|(OMPI|OPAL|UCX|NCCL)_\w+"
    r"|SYSTEM_NAME|CONFIG_DIR|MLPINF_CUSTOM_DEFINITION_PATH"
    r"|(?i:(https?|no)_proxy)|PIP_(INDEX_URL|EXTRA_INDEX_URL|TRUSTED_HOST|CERT)|SSL_CERT_FILE|REQUESTS_CA_BUNDLE"
)
_THIS_HOST = "localhost,127.0.0.1,0.0.0.0"
# It finds modules without importing them, so it is quick and touches no GPU.
_LIST_MISSING = "import sys, importlib.util as u; print(*(m for m in sys.argv[1:] if not u.find_spec(m)))"


def host_variables() -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if value and _FORWARDED.fullmatch(name)}
    if any(name.lower().startswith("http") for name in variables):
        # Or the harness would ask the proxy for its own LLM server.
        direct = ",".join(filter(None, [variables.get("no_proxy") or variables.get("NO_PROXY"), _THIS_HOST]))
        variables |= {"no_proxy": direct, "NO_PROXY": direct}
    if hides_nvidias_python():
        others = (folder for folder in os.get_exec_path() if not _is_ours(Path(folder).parent))
        variables["PATH"] = os.pathsep.join(others)
    return variables


def unset_variables() -> list[str]:
    activated = os.environ.get("VIRTUAL_ENV")
    return ["VIRTUAL_ENV"] if activated and _is_ours(Path(activated)) and hides_nvidias_python() else []


def hides_nvidias_python() -> bool:
    """The Makefile takes the first `python3` on PATH, which is ours once our environment is activated."""
    is_separate = sys.prefix != sys.base_prefix or Path(sys.prefix, "conda-meta").is_dir()
    return is_separate and PathFinder.find_spec("tensorrt", site.getsitepackages()) is None


def missing_modules(variables: Mapping[str, str], modules: tuple[str, ...]) -> tuple[str | None, list[str]]:
    """The `python3` that `make` will choose, if there is one, and those of the modules that it lacks."""
    environment = Command([], Path("/"), variables, inherit_env=False).host_environment()
    python = shutil.which("python3", path=environment.get("PATH"))
    return python, _ask(python, modules, tuple(environment.items())) if python else list(modules)


@cache
def _ask(python: str, modules: tuple[str, ...], environment: tuple[tuple[str, str], ...]) -> list[str]:
    argv = [python, "-c", _LIST_MISSING, *modules]
    try:
        done = subprocess.run(
            argv, cwd="/", env=dict(environment), capture_output=True, timeout=30, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return []  # No answer is no evidence, and the build will show what is wrong.
    return [module for module in modules if module.encode() in done.stdout.split()]


def _is_ours(prefix: Path) -> bool:
    return os.path.realpath(prefix) == os.path.realpath(sys.prefix)
