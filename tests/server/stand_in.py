"""A small OpenAI-compatible server with faults to order: python stand_in.py PORT [TRAIT ...]

It imports only the standard library, so that it also runs in a container. Each start and request is added
to `record.jsonl` in the working folder. A token is a word, and every answer depends on its whole prompt.
"""

import itertools
import json
import os
import random
import runpy
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CONTEXT, END_TOKEN = 4096, "128001"
# A prompt of the harness has more words than this, and those of the start-up and the probes have not.
LONG = 130
PORT, TRAITS = int(sys.argv[1]), sys.argv[2:]
BEGAN = time.monotonic()
serving = set()


def has(trait):
    return trait in TRAITS


def setting(name, default=None):
    return next((each.partition("=")[2] for each in TRAITS if each.startswith(f"{name}=")), default)


long_requests = itertools.count()
WRONG = range(int(setting("after", 0)), int(setting("until", 10**6)))


def record(**facts):
    with Path("record.jsonl").open("a") as stream:
        stream.write(json.dumps(facts) + "\n")


def words_for(prompt, count):
    rng = random.Random("constant" if has("constant") else None if has("random") else str(prompt))
    return [f" w{rng.randrange(10**4)}" for _ in range(count)]


class Handler(BaseHTTPRequestHandler):
    had_company = False

    def log_message(self, *_):
        pass

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def event(self, body, lead="data: "):
        ending = "\r\n\r\n" if has("crlf") else "\n\n"
        self.wfile.write(f"{lead}{body if isinstance(body, str) else json.dumps(body)}{ending}".encode())

    def do_GET(self):
        names = setting("names", "").split(",") if setting("names") else []
        known = {"/v1/models": {"data": [{"id": name} for name in names]}, "/version": {"version": "7.1"}}
        self.reply(200, known[self.path]) if self.path in known else self.reply(404, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body["prompt"] if "prompt" in body else body["messages"][0]["content"]
        self.size = len(prompt if isinstance(prompt, list) else prompt.split())
        self.in_run = LONG < self.size <= CONTEXT
        record(model=body["model"], words=self.size, stream=bool(body.get("stream")))
        if refusal := self.refusal(body):
            self.reply(*refusal)
            return
        serving.add(self)
        if len(together := list(serving)) > 1:
            for each in together:
                each.had_company = True
        try:
            self.stall()
            words, finish = self.generate(body, prompt)
        finally:
            serving.discard(self)
        usage = self.usage(len(words))
        if body.get("stream"):
            self.stream(words, finish, usage)
        else:
            choice = {
                "text": "".join(words) + "\ufffd" * has("half-a-character"),
                "finish_reason": finish,
                "logprobs": self.logprobs(body, words),
            }
            self.reply(200, {"choices": [choice], "usage": usage})

    def fault(self, name):
        return has(name) and self.in_run

    def refusal(self, body):
        given = self.headers.get("Authorization")
        usual = {"model", "prompt", "messages", "max_tokens", "temperature", "stream", "stream_options"}
        if self.fault("out-of-memory"):
            print("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", flush=True)
        refusals = [
            (setting("key") and given != f"Bearer {os.environ[setting('key')]}", 401, f"No: {given}"),
            (time.monotonic() - BEGAN < float(setting("loading", 0)), 503, "Loading model"),
            (setting("names") and body["model"] not in setting("names").split(","), 404, "No such model"),
            (has("always-500") or self.fault("500") or self.fault("out-of-memory"), 500, "Internal error"),
            (self.size == int(setting("refuses", -1)), 500, "Internal error"),
            (self.fault("echoes-key"), 500, f"{'x' * 370} {given[7:] if given else ''}"),
            (
                has("bare") and (body.keys() - usual or isinstance(body.get("prompt"), list)),
                422,
                "Unexpected",
            ),
            (self.size > int(setting("context", CONTEXT)) and not has("dies-of-long"), 400, "Too long"),
        ]
        return next(((status, {"error": text}) for applies, status, text in refusals if applies), None)

    def stall(self):
        if self.fault("dies") or (self.size > CONTEXT and has("dies-of-long")):
            print(
                "RuntimeError: CUDA error: no kernel image is available for execution on the device",
                flush=True,
            )
            if setting("xid"):
                Path(os.environ["SIMULATED_NVML"], "0/xid").write_text(setting("xid"))
            os._exit(1)
        if self.fault("hangs") or has("always-hangs"):
            time.sleep(3600)
        if setting("load-changes"):
            time.sleep(0.2)

    def generate(self, body, prompt):
        limit = body.get("max_tokens") or (0 if has("deaf") else body.get("max_completion_tokens")) or 100
        words, finish = words_for(prompt, limit + self.fault("overrun")), "length"
        goes_on = not has("deaf") and (body.get("ignore_eos") or body.get("min_tokens"))
        if (END_TOKEN in body.get("logit_bias", {}) and not goes_on) or self.fault("ends-early"):
            words, finish = words[: self.size % 3], "stop"
        if body.get("stop") and not has("deaf"):
            words, finish = ["".join(words).partition(body["stop"][0])[0]], "stop"
        changes = self.in_run and self.size > int(setting("load-changes", CONTEXT)) and self.had_company
        if changes or (self.fault("stream-differs") and body.get("stream")):
            place = int(setting("from", 5))
            words[place:] = [" other"] * len(words[place:])
        if self.fault("loses-a-piece") and body.get("stream") and self.size > 1500:
            words[20] = ""
        if self.fault("nan") or (self.fault("goes-wrong") and next(long_requests) in WRONG):
            words[1:] = ["!" if has("nan") else " wrong"] * len(words[1:])
        if self.fault("unsteady"):
            place = int(setting("from", 5))
            words[place:] = [f" u{random.randrange(10**6)}"] * len(words[place:])
        if self.fault("stream-stops") and body.get("stream") and self.size > 900:
            words, finish = words[:20], "stop"
        if self.fault("plural") and body.get("stream") and self.size > 1500:
            words[-1] += "s"
        if self.fault("blank"):
            words = [""] * len(words)
        return words, "abort" if self.fault("aborts") else finish

    def logprobs(self, body, words):
        if has("deaf") or not body.get("logprobs"):
            return None
        rival = -0.8 if has("near-tie") else -6.0
        return {"tokens": words, "top_logprobs": [{word: -0.7, " other": rival} for word in words]}

    def usage(self, made):
        made += self.fault("ends-early") - 3 * self.fault("undercounts")
        size = min(self.size, int(setting("counts-at-most", self.size)))
        total = size + made + self.fault("wrong-total")
        counts = {"prompt_tokens": size, "completion_tokens": made, "total_tokens": total}
        return None if self.fault("no-usage") else counts

    def stream(self, words, finish, usage):
        self.reply(200, b": a comment\n\n")
        self.event({"choices": [{"text": "", "finish_reason": None}]})
        size = int(setting("chunk", 1))
        for place in range(0, 10**9 if self.fault("endless") else len(words), size):
            time.sleep(float(setting("pace", 0)))
            self.event({"choices": [{"text": "".join(words[place % len(words) :][:size])}]})
        for trait, event, lead in (
            ("error-event", {"error": {"message": "the engine is gone"}}, "data: "),
            ("error-object", {"object": "error", "message": "the engine is gone"}, "data: "),
            ("error-field", {"message": "the engine is gone"}, "error: "),
            ("error-name", {"message": "the engine is gone"}, "event: error\ndata: "),
            ("error-type", {"type": "error", "message": "the engine is gone"}, "data: "),
            ("error-line", {"error": "the engine is gone"}, ""),
            ("aborts-first", {"choices": [{"finish_reason": "abort"}]}, "data: "),
            ("not-json", "<html>", "data: "),
        ):
            if self.fault(trait):
                self.event(event, lead)
        last = {"choices": [{"text": "", "finish_reason": None if self.fault("no-finish") else finish}]}
        for event in (
            [last | {"usage": usage}] if has("no-done") else [last, {"choices": [], "usage": usage}, "[DONE]"]
        ):
            self.event(event)


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        pass  # The client hangs up at its first failure.


def main():
    record(
        started=os.getpid(), env={name: os.environ.get(name) for name in ("DO_NOT_TRACK", "HF_HUB_OFFLINE")}
    )
    if has("dies-at-start"):
        sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.00 GiB")
    use_gpus = runpy.run_path(str(Path(__file__).parents[1] / "support/model.py"))
    if has("gpu"):
        use_gpus["use_gpus"]()
    if has("worker"):  # As vLLM's: it has the GPU, a session of its own, and no ear for SIGTERM.
        subprocess.Popen([sys.executable, __file__, "0", "gpu", "idle"], start_new_session=True)
        time.sleep(1)
    if has("idle"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        threading.Event().wait()
    Server(("127.0.0.1", PORT), Handler).serve_forever()


main()
