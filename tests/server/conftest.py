import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from mlconform.implementations.server.ports import free_port, open_at
from tests.support.podman import podman  # noqa: F401
from tests.support.processes import wait_for

STAND_IN = [sys.executable, str(Path(__file__).with_name("stand_in.py"))]


def entry(**keys):
    """A lab file with one server. A key that is `None` is left out."""
    keys = {"kind": "server", "models": ["llama3.1-8b"], "scenarios": ["Offline"], "server_qps": 100} | keys

    def spelt(value):
        if isinstance(value, dict):
            return f"{{ {', '.join(f'{json.dumps(k)} = {spelt(v)}' for k, v in value.items())} }}"
        return json.dumps(value, default=str)

    lines = [f"{key} = {spelt(value)}" for key, value in keys.items() if value is not None]
    return "\n".join(["[impl.served]", *lines, ""])


def started(*traits, **keys):
    return entry(start=[*STAND_IN, "{port}", *traits], **keys)


def recorded(folder, fact):
    lines = (folder / "record.jsonl").read_text().splitlines()
    return [each for each in map(json.loads, lines) if fact in each]


def failed_in(cell):
    return next(name for name, stage in cell["stages"].items() if stage["status"] in ("fail", "error"))


def capabilities(cell):
    return {each["name"]: each["supported"] for each in cell["capabilities"]}


@pytest.fixture
def running(tmp_path):
    """`running(*traits)` starts a server that the suite did not, and gives its URL."""
    servers = []

    def start(*traits, port=None, gpu=""):
        port = port or free_port()
        env = {**os.environ, "CUDA_VISIBLE_DEVICES": gpu}
        servers.append(subprocess.Popen([*STAND_IN, str(port), *traits], cwd=tmp_path, env=env))
        wait_for(lambda: open_at(port), "the server")
        return f"http://127.0.0.1:{port}"

    start.servers = servers
    yield start
    for server in servers:
        for process in psutil.Process(server.pid).children() if server.poll() is None else ():
            process.kill()
        server.kill()
        server.wait()
