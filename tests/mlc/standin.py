"""A stand-in for `mlcr` and `mlc` that has the real ones' bad habits, and serves the real LoadGen.

Every call is noted in calls.jsonl in the home. The variables ON_BUILD and ON_RUN each hold a Python statement
that is run just before that step, to make it go wrong.
"""

import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

MODEL = runpy.run_path(str(Path(__file__).parents[1] / "support" / "model.py"))
HOME = Path(os.environ.get("MLC_REPOS", "."))
CACHE = HOME / "local" / "cache"
FETCHED = {"_r4.1": "v4.1", "_r5.0": "v5.0", "_r5.1": "v5.1", "_r6.0-dev": "v5.0"}


def note(kind, **more):
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / "calls.jsonl").open("a") as stream:
        stream.write(json.dumps({"kind": kind, "time": time.time(), "pid": os.getpid(), **more}) + "\n")


def hook(name, **names):
    exec(os.environ.get(name, ""), {**globals(), **names})


def cache_entry(name, tag, **exports):
    (folder := CACHE / name).mkdir(parents=True, exist_ok=True)
    (folder / "meta.json").write_text(json.dumps({"tags": [tag], "associated_script_item": f"{name}, 0"}))
    (folder / "mlc-cached-state.json").write_text(json.dumps({"new_env": exports}))
    return folder


def build_engine(tags, flags):
    release = os.environ.get("FETCHES") or next(FETCHED[tag] for tag in tags if tag in FETCHED)
    code = CACHE / "common-code" / "repo" / "closed" / "NVIDIA"
    origin = f"_repo.https://example.org/inference_results_{release}.git"
    cache_entry("common-code", origin, MLC_MLPERF_INFERENCE_NVIDIA_CODE_PATH=str(code))
    engine = code / "build" / "engines" / "system" / f"{flags['model']}-{flags['scenario']}.plan"
    engine.parent.mkdir(parents=True, exist_ok=True)
    built = CACHE / f"built-{engine.stem}"
    if built.exists() and "adr.build-engine.new" not in flags:
        return engine
    built.touch()
    options = flags.get("env.MLC_MLPERF_NVIDIA_HARNESS_EXTRA_BUILD_ENGINE_OPTIONS", "")
    if release != "v5.1" or not engine.exists() or "--force_build_engines" in options:
        hook("ON_BUILD", engine=engine, flags=flags)
        engine.write_text(f"built for {os.environ.get('CUDA_VISIBLE_DEVICES')}")
        note("engine")
    return engine


def write_user_conf(flags, logs):
    model, scenario = flags["model"].split("-99")[0], flags["scenario"]
    count = flags.get("test_query_count", 10)
    conf = {"min_query_count": count, "max_query_count": count, "min_duration": 0}
    conf["sample_concatenate_permutation"] = 0
    if scenario != "Offline":
        conf["max_duration"] = 1000 * int(flags.get("max_test_duration", os.environ.get("DEFAULT_CAP", 30)))
    if scenario == "Server":
        conf["target_qps"] = flags.get("server_target_qps", 1)
    (logs / "user.conf").write_text("".join(f"{model}.{scenario}.{k} = {v}\n" for k, v in conf.items()))
    os.environ["MLC_MLPERF_USER_CONF"] = str(logs / "user.conf")


def serve_loadgen(flags, logs, console):
    import mlperf_loadgen as lg

    model, scenario = flags["model"].split("-99")[0], flags["scenario"]
    MODEL["use_gpus"]()
    settings = lg.TestSettings()
    settings.FromConfig(str(logs / "user.conf"), model, scenario)
    settings.scenario = getattr(lg.TestScenario, scenario)
    accuracy = logs.name == "accuracy"
    settings.mode = lg.TestMode.AccuracyOnly if accuracy else lg.TestMode.PerformanceOnly

    def answer(samples):
        MODEL["respond"](lg, settings, samples, [MODEL["answer_to"](model, s.index) for s in samples])

    def say(text):
        print(text)
        print(text, file=console, flush=True)

    serving = {"issue": answer, "samples": 64}
    hook("ON_RUN", lg=lg, settings=settings, answer=answer, serving=serving, say=say, logs=logs, flags=flags)
    logging = lg.LogSettings()
    logging.log_output.outdir, logging.enable_trace = str(logs), False
    library = lg.ConstructQSL(serving["samples"], 16, lambda _: None, lambda _: None)
    lg.StartTestWithLogSettings(lg.ConstructSUT(serving["issue"], lambda: None), library, settings, logging)


def run_here(tags, flags):
    mode = "accuracy" if "_accuracy-only" in tags else "performance/run_1"
    system = f"{flags['hw_name']}-{flags['implementation']}-{flags['device']}-{flags['framework']}"
    results = Path(flags["results_dir"], f"{flags['execution_mode']}_results")
    logs = results / system / flags["model"] / flags["scenario"].lower() / mode
    engine = build_engine(tags, flags) if flags["implementation"] == "nvidia" else None
    if not engine and "env.MLC_MLPERF_SKIP_RUN" in flags:
        hook("ON_BUILD", flags=flags)
    logs.mkdir(parents=True, exist_ok=True)
    if "env.MLC_MLPERF_SKIP_RUN" in flags or (
        (logs / "mlperf_log_detail.txt").exists() and "rerun" not in flags
    ):
        return
    if flags["model"].startswith("gptj") and not engine:
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    if "const.CUDA_VISIBLE_DEVICES" in flags and "IGNORES_CONST" not in os.environ:
        os.environ["CUDA_VISIBLE_DEVICES"] = flags["const.CUDA_VISIBLE_DEVICES"]
    write_user_conf(flags, logs)
    if (first := flags.get("env.MLC_PRE_RUN_CMD_EXTERNAL")) and "IGNORES_PRE_RUN" not in os.environ:
        subprocess.run(["sh", "-c", first], check=True)
    note("harness", gpus=os.environ.get("CUDA_VISIBLE_DEVICES"), engine=engine and engine.read_text())
    with (logs / "console.out").open("w") as console:
        serve_loadgen(flags, logs, console)
    note("harness-ended")


def run_in_docker(tags, flags):
    """Reuses the image's newest container, discards a failed job's output, and then leaves it running."""
    image, results = os.environ["IMAGE"], flags["results_dir"]
    passed = {key: value for key, value in flags.items() if not key.startswith("docker")}
    passed["results_dir"] = f"/mlc-mount{results}"
    inner = [
        sys.executable,
        "-I",
        __file__,
        "mlcr",
        ",".join(tags),
        *(f"--{k}={v}" for k, v in passed.items()),
    ]
    hooks = [f"{name}={os.environ.get(name, '')}" for name in ("ON_BUILD", "ON_RUN")]
    first = flags.get("docker_pre_run_cmds,", "mlc pull repo").split(",")
    job = " && ".join([*first, shlex.join(["env", "MLC_REPOS=/root/MLC/repos", *hooks, *inner])])

    hook("ON_DOCKER", flags=flags)
    running = subprocess.check_output(["docker", "ps", "-q", f"--filter=ancestor={image}"], text=True).split()
    if not running or flags.get("env.MLC_DOCKER_REUSE_EXISTING_CONTAINER") != "yes":
        options = f"{flags.get('docker_extra_run_args', '')} -v {results}:/mlc-mount{results}"
        options += " --privileged" * (flags.get("docker_privileged") != "no")
        running = [
            subprocess.check_output(f"docker run -dt {options} --rm {image} bash", shell=True, text=True)
        ]
    container = running[0].strip()
    note("exec", container=container[:12])
    if subprocess.run(["docker", "exec", container, "bash", "-c", job], stdout=subprocess.DEVNULL).returncode:
        sys.exit("Error : MLC script failed (name = run-docker-container, return code = 1)")
    if "docker_keep_alive" not in flags:
        subprocess.run(["docker", "kill", container], check=True)


def main(program, *arguments):
    note(program, argv=arguments, env=dict(os.environ), cwd=str(Path.cwd()))
    Path(".mlc-log.txt").touch()
    if program == "mlc":
        shutil.rmtree(CACHE / "get-cuda-devices")
        return
    flags = {name.lstrip("-"): value for name, _, value in (a.partition("=") for a in arguments[1:])}
    (run_in_docker if "docker" in flags else run_here)(arguments[0].split(","), flags)


if __name__ == "__main__":
    main(*sys.argv[1:])
