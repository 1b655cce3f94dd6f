"""What `make` runs in place of NVIDIA's code, under the real MLC scripts: `recorder.py RECORD TARGET FLAGS`.

From v5.1 on it does as those releases do: it keeps an engine that it finds, writes its own user.conf,
and puts the logs under LOG_DIR.
"""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

MODEL = runpy.run_path(str(Path(__file__).parents[1] / "support" / "model.py"))


def run_harness(flags, is_new):
    import mlperf_loadgen as lg

    spellings = {"offline": "Offline", "server": "Server", "singlestream": "SingleStream"}
    model, scenario, settings = flags["benchmarks"], spellings[flags["scenarios"]], lg.TestSettings()
    if is_new:
        settings.min_duration_ms = int(flags["min_duration"])
        settings.min_query_count = int(flags["min_query_count"])
        settings.max_duration_ms = int(flags.get("max_duration", 0))
    else:
        settings.FromConfig(flags["user_conf_path"], model, scenario)
    settings.scenario, settings.mode = getattr(lg.TestScenario, scenario), lg.TestMode.PerformanceOnly
    logs = (
        Path(os.environ["LOG_DIR"], "system", model)
        if is_new
        else Path(os.environ["MLPERF_LOADGEN_LOGS_DIR"])
    )
    logs.mkdir(parents=True, exist_ok=True)
    logging = lg.LogSettings()
    logging.log_output.outdir, logging.enable_trace = str(logs), False

    def answer(samples):
        MODEL["respond"](lg, settings, samples, [MODEL["answer_to"](model, s.index) for s in samples])

    MODEL["use_gpus"]()
    library = lg.ConstructQSL(64, 64, lambda _: None, lambda _: None)
    lg.StartTestWithLogSettings(lg.ConstructSUT(answer, lambda: None), library, settings, logging)


def main(record, target, *arguments):
    flags = {name.lstrip("-"): value for name, _, value in (a.partition("=") for a in arguments)}
    seen = {
        name: os.environ.get(name)
        for name in ("CUDA_VISIBLE_DEVICES", "EXTERNAL_USER", "MLCONFORM_CONTAINER")
    }
    origin = subprocess.check_output(["git", "config", "remote.origin.url"], text=True)
    release = origin.strip().removesuffix(".git").rpartition("_")[2]
    with Path(record).open("a") as stream:
        stream.write(json.dumps({"target": target, "flags": flags, "release": release, **seen}) + "\n")
    is_new = release >= "v5.1"
    engine = Path("build", "engines", f"{flags.get('benchmarks')}-{flags.get('scenarios')}.plan")
    if target == "generate_engines" and (not is_new or not engine.exists() or "force_build_engines" in flags):
        engine.parent.mkdir(parents=True, exist_ok=True)
        engine.write_text("engine")
    elif target in ("build", "link_dirs"):
        Path(os.environ["MLPERF_SCRATCH_PATH"], "data").mkdir(parents=True, exist_ok=True)
    elif target == "run_harness":
        run_harness(flags, is_new)


if __name__ == "__main__":
    main(*sys.argv[1:])
