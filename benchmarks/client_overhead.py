"""What our client adds to a streaming request, with 32 in flight: python -m benchmarks.client_overhead

The server is the tests' stand-in, which streams at a set pace. The plain client has a thread and a bare
socket for each request, and only reads bytes. Ours is timed by LoadGen, in Offline, from the query's issue.
"""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import msgspec

from mlconform.client import contract, prompts
from mlconform.client.completions import greedy_request
from mlconform.implementations.server.ports import free_port, open_at
from mlconform.loadgen import logs
from mlconform.loadgen.settings import Load
from tests.server.conftest import STAND_IN
from tests.support.processes import wait_for

IN_FLIGHT, TARGET = 32, 0.05
PROMPTS = prompts.fitted(2048, 1.0)


def plain(port: int, tokens: int) -> float:
    together = Barrier(IN_FLIGHT)

    def seconds(number: int) -> float:
        body = json.dumps(greedy_request("m", PROMPTS[number % len(PROMPTS)], tokens) | {"stream": True})
        request = f"POST /v1/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        together.wait()
        began = time.perf_counter()
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(request)
            assert connection.makefile("rb").read().endswith(b"[DONE]\n\n")
        return time.perf_counter() - began

    with ThreadPoolExecutor(IN_FLIGHT) as threads:
        return statistics.mean(threads.map(seconds, range(IN_FLIGHT)))


def ours(port: int, tokens: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        load = Load(scenario="Offline", queries=IN_FLIGHT, logged_answers=1024)
        (folder / contract.USER_CONF).write_text(load.user_conf(loaded_samples=len(PROMPTS)))
        task = contract.Run(
            url=f"http://127.0.0.1:{port}",
            patience=60,
            model="m",
            loadgen_name="llama3_1-8b",
            scenario="Offline",
            prompts=PROMPTS,
            max_tokens=tokens,
        )
        (folder / contract.REQUEST_FILE).write_bytes(msgspec.json.encode(task))
        subprocess.run([sys.executable, "-m", "mlconform.client", name], check=True)
        assert len(json.loads((folder / contract.RESULT_FILE).read_text())["replies"]) == IN_FLIGHT
        detail = logs.read_detail(folder / contract.LOADGEN_FOLDER / logs.DETAIL)
        return detail.number("result_mean_latency_ns") / 1e9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--token-ms", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=9)
    args, port = parser.parse_args(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        server = subprocess.Popen([*STAND_IN, str(port), f"pace={args.token_ms / 1000}"], cwd=folder)
        try:
            wait_for(lambda: open_at(port), "the server")
            rounds = [(plain(port, args.tokens), ours(port, args.tokens)) for _ in range(args.rounds)]
        finally:
            server.kill()
    bare, through_loadgen = map(statistics.median, zip(*rounds, strict=True))
    added = through_loadgen / bare - 1
    print(f"plain {bare * 1000:.1f} ms, ours {through_loadgen * 1000:.1f} ms: {added:+.1%}")
    return int(added >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
