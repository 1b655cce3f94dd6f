"""The verdict on what the real `inference-endpoint` client writes for a server that behaves well or badly."""

import json
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mlconform.loadgen.endpoint_runs import judge

CLIENT = os.environ.get("MLCONFORM_INFERENCE_ENDPOINT", "")
pytestmark = pytest.mark.skipif(not CLIENT, reason="MLCONFORM_INFERENCE_ENDPOINT does not name the client")

OFFLINE = "offline --num-samples 4"
POISSON = "online --load-pattern poisson --target-qps 20"
QUIZ = "--dataset acc:rows.jsonl,name=quiz," + ",".join(
    f"accuracy_config.{setting}"
    for setting in ("eval_method=string_match", "ground_truth=answer", "extractor=identity_extractor")
)


class Chat(BaseHTTPRequestHandler):
    """The model's name chooses the behaviour."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model = request["model"]
        self.server.asked.set()
        if model == "silent":
            return
        text = {"role": "assistant", "content": "" if model == "empty" else "Hi", "refusal": None}
        end = {"index": 0, "finish_reason": None if model == "unfinished" else "stop"}
        frame = {"id": "1", "object": "chat.completion", "created": 1, "model": model}
        body = json.dumps({**frame, "choices": [{**end, "message": text}]})
        if request.get("stream"):
            last = {"error": {"message": "lost"}} if model == "broken" else {**frame, "choices": [end]}
            chunks = ({**frame, "choices": [{"index": 0, "delta": text}]}, last)
            body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        self.send_response(500 if model == "failing" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def benchmark(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"prompt": "Hello?", "answer": "Hi"}\n' * 4)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Chat)
    server.asked = threading.Event()
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def run(model, flags, stop_with=None):
        flags += (
            f" --endpoints http://127.0.0.1:{server.server_port} --model {model} --dataset rows.jsonl"
            " --workers 1 --max-connections 4 --no-cpu-affinity --service-ready-timeout 200 --report-dir out"
        )
        offline = {**os.environ, "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
        command = [CLIENT, "benchmark", *flags.split()]
        with subprocess.Popen(command, cwd=tmp_path, env=offline, start_new_session=True) as client:
            try:
                if stop_with:
                    assert server.asked.wait(300)
                    time.sleep(0.5)
                    client.send_signal(stop_with)
                assert client.wait(300) == 0
            finally:
                with suppress(ProcessLookupError):  # A client that fails leaves its children behind.
                    os.killpg(client.pid, signal.SIGKILL)
        return judge(tmp_path / "out")

    yield run
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("flags", "scenario", "queries"),
    [
        (OFFLINE, "Offline", 4),
        (f"{POISSON} --duration 1s", "Server", 24),
        ("online --load-pattern concurrency --concurrency 2 --duration 0 --warmup", "Server", 4),
        (f"{OFFLINE} --warmup --warmup-drain --mode both {QUIZ}", "Offline", 4),
        (f"offline --mode acc {QUIZ}", "Offline", 4),
    ],
)
def test_a_healthy_server_passes(benchmark, flags, scenario, queries):
    verdict = benchmark("healthy", flags)
    assert (verdict.problems, verdict.scenario, verdict.queries) == ([], scenario, queries)


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        ("failing", OFFLINE, "HTTP 500"),
        ("empty", OFFLINE, "are empty"),
        ("broken", f"{POISSON} --num-samples 4", "no finish reason"),
        ("unfinished", f"{POISSON} --num-samples 4", "no finish reason"),
        ("silent", f"{OFFLINE} --performance-drain-timeout 1", "never answered"),
    ],
)
def test_what_the_client_calls_a_success_is_a_fault(benchmark, model, flags, words):
    assert words in " ".join(benchmark(model, flags).problems)


def test_an_interrupted_run_is_a_fault(benchmark):
    assert "stopped early" in " ".join(benchmark("healthy", POISSON, stop_with=signal.SIGINT).problems)
