"""The `code/main.py` of the tests' own small trees. It has upstream's habits, the misleading ones included.

Each call is appended to calls.jsonl. A file `before_<action>.py` in the checkout is run first, in `names`.
"""

import argparse
import json
import os
import runpy
import socket
import sys
import time
from pathlib import Path

from harness import serve

LEGACY = Path("code/actionhandler").is_dir()


def parse():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in (
        "action",
        "benchmarks",
        "scenarios",
        "gpu_batch_size",
        "user_conf_path",
        "trtllm_server_urls",
    ):
        parser.add_argument(f"--{flag}")
    for flag in ("min_duration", "max_duration", "min_query_count", "performance_sample_count_override"):
        parser.add_argument(f"--{flag}", type=int)
    parser.add_argument("--server_target_qps", type=int if LEGACY else float)
    parser.add_argument("--accuracy_target", type=float, default=0.99)
    parser.add_argument("--test_mode", default="PerformanceOnly")
    return parser.parse_known_args()[0]  # Unknown flags are ignored.


def engine_path(args):
    folder = (args.benchmarks, args.scenarios) if LEGACY else (args.scenarios, args.benchmarks)
    return Path("build/engines/lab", *folder, f"b{args.gpu_batch_size}-{args.accuracy_target}.plan")


def generate_engines(args, names):
    print(f"Building engines for {args.benchmarks} benchmark in {args.scenarios} scenario...")
    custom = Path("configs", args.benchmarks, args.scenarios, "custom.py")
    if LEGACY and custom.exists():
        config = runpy.run_module(".".join(custom.with_suffix("").parts))["LAB"]
        if hasattr(config, "gpu_res2res3_loop_count"):
            assert config.gpu_batch_size % config.gpu_res2res3_loop_count == 0
    engine_path(args).parent.mkdir(parents=True, exist_ok=True)
    engine_path(args).write_text(names.get("engine", "engine"))


def ports(args):
    return [int(url.rpartition(":")[2]) for url in args.trtllm_server_urls.split(",")]


def run_llm_server(args, names):
    Path(os.environ["LOG_DIR"], "trtllm_serve_0.log").write_text(f"Launch ENV:\n{dict(os.environ)}\n")
    time.sleep(0.5)  # Loading the model.
    listeners = [socket.create_server(("127.0.0.1", port)) for port in ports(args)]
    if names.get("detach") and os.fork():
        return
    Path("server.pid").write_text(str(os.getpid()))
    while listeners:
        time.sleep(1)


def run_harness(args, names):
    if args.trtllm_server_urls:
        for port in ports(args):
            socket.create_connection(("127.0.0.1", port)).close()
    elif args.benchmarks != "rgat" and not engine_path(args).exists():
        sys.exit(f"RuntimeError: File {engine_path(args)} does not exist.")
    if not LEGACY:
        print(f"Running with environment {dict(os.environ)}")

    scenario = "Server" if args.scenarios == "Interactive" else args.scenarios
    model = args.benchmarks + "-interactive" * (args.scenarios == "Interactive")
    name = args.benchmarks + "-99.9" * (args.accuracy_target == 0.999)
    base = os.environ.get("MLPERF_LOADGEN_LOGS_DIR") or os.environ["LOG_DIR"]
    log_dir = Path(base, "lab_TRT", name, args.scenarios)
    log_dir.mkdir(parents=True)

    user_conf = Path(args.user_conf_path or "build/user.conf")
    if not (LEGACY and args.user_conf_path):
        wanted = {
            key: getattr(args, key)
            for key in (
                "min_duration",
                "max_duration",
                "min_query_count",
                "performance_sample_count_override",
            )
        }
        wanted["target_qps"] = args.server_target_qps
        # The config's 700 ms stands for upstream's ten minutes, which a dropped zero would leave in force.
        given = {key: value for key, value in wanted.items() if value or (value == 0 and not LEGACY)}
        user_conf.write_text(
            "".join(f"*.{scenario}.{k} = {v}\n" for k, v in {"min_duration": 700, **given}.items())
        )
    loaded = args.performance_sample_count_override or names.get("data_set", 100)
    serve(model, scenario, user_conf, log_dir, args.test_mode, loaded, names.get("sabotage"))

    metadata = {"benchmark_full": name, "tensorrt_version": "10.2.0", **names.get("metadata", {})}
    (log_dir / "metadata.json").write_text(json.dumps(metadata))
    print("Result is INVALID, 10-min runtime requirement met: False")
    print("FileNotFoundError: build/artifacts/closed/NVIDIA/results. Non-NVIDIA users ignore this.")
    sys.exit(names.get("status", 0))


def record(event):
    with Path("calls.jsonl").open("a") as stream:
        stream.write(json.dumps({"time": time.time(), **event}) + "\n")


if __name__ == "__main__":
    args = parse()
    record({"action": args.action, "args": sys.argv[1:], "env": dict(os.environ), "cwd": str(Path.cwd())})
    Path("audit.config").unlink(missing_ok=True)
    print("Detected system ID: KnownSystem.lab" if LEGACY else "Detected system ID: lab", flush=True)
    names = dict(globals())
    if (hook := Path(f"before_{args.action}.py")).exists():
        exec(hook.read_text(), names)
    globals()[args.action](args, names)
