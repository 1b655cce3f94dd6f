"""A build and a harness for the `command` kind. The harness serves the real LoadGen, well or badly.

Both append what they do to events.jsonl in their working folder. A test changes their behaviour with the
variables BUILD and HARNESS, each a Python statement that is run first, in this module's namespace.
"""

import array  # noqa: F401
import json
import os
import random  # noqa: F401
import runpy
import sys
import time
from pathlib import Path

_MODEL = runpy.run_path(str(Path(__file__).with_name("model.py")))
answer_to, respond, use_gpus = _MODEL["answer_to"], _MODEL["respond"], _MODEL["use_gpus"]

_COMMAND = [sys.executable, "-I", "-u", __file__]


def lab_entry(name="mine", models=("resnet50",), scenarios=("Offline",), build="", harness="", **keys):
    """The lab file's table for this harness. `build=None` leaves the build out, and `accuracy=True` adds
    its accuracy mode.
    """
    batch = ["{batch_size}"] if "batch_size" in keys else []
    table = {"kind": "command", "models": list(models), "server_qps": 500, **keys}
    if scenarios:
        table["scenarios"] = list(scenarios)
    if build is not None:
        table["build"] = [*_COMMAND, "build", "{model}", "{engine_dir}", *batch]
    table["run"] = [*_COMMAND, "run", "{loadgen_model}", "{scenario}", "{user_conf}", "{log_dir}", *batch]
    if table.get("accuracy") is True:
        table["accuracy"] = [*_COMMAND, "accuracy", *table["run"][len(_COMMAND) + 1 :]]
    lines = [f"[impl.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    return "\n".join(
        [*lines, f"env = {{BUILD = {json.dumps(build or '')}, HARNESS = {json.dumps(harness)}}}\n"]
    )


def events(folder, kind=None):
    path = folder / "events.jsonl"
    found = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    return [event for event in found if kind in (None, event["kind"])]


def note(kind, **more):
    gpus = [uuid for uuid in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if uuid]
    event = {
        "kind": kind,
        "time": time.time(),
        "pid": os.getpid(),
        "gpus": gpus,
        "argv": sys.argv[2:],
        **more,
    }
    with Path("events.jsonl").open("a") as stream:
        stream.write(json.dumps(event) + "\n")


def first_time(name="once"):
    seen = Path(name).exists()
    Path(name).touch()
    return not seen


def set_gpu(**values):
    """Changes the simulated card that this process was given."""
    for card in Path(os.environ["SIMULATED_NVML"]).glob("*/uuid"):
        if card.read_text() in os.environ["CUDA_VISIBLE_DEVICES"]:
            for name, value in values.items():
                (draft := card.with_name(f"{name}.{os.getpid()}")).write_text(str(value))
                draft.replace(card.with_name(name))  # Or a reader could find the file empty.


def build(model, engine_dir, batch=0):
    note("build")
    exec(
        os.environ["BUILD"], globals(), {"model": model, "engine_dir": Path(engine_dir), "batch": int(batch)}
    )
    Path(engine_dir, "model.engine").write_text(f"engine of {model}")


def run(model, scenario, user_conf, log_dir, batch=0):
    import mlperf_loadgen as lg

    note("start")
    settings = lg.TestSettings()
    settings.FromConfig(user_conf, model, scenario)
    settings.scenario = getattr(lg.TestScenario, scenario)
    settings.mode = lg.TestMode.AccuracyOnly if sys.argv[1] == "accuracy" else lg.TestMode.PerformanceOnly

    def answer(samples):
        """A test changes the answers through `reply`, and how they are handed over through `how`."""
        respond(lg, settings, samples, [names["reply"](sample.index) for sample in samples], **names["how"])

    names = {"lg": lg, "settings": settings, "answer": answer, "issue": answer, "batch": int(batch)}
    names |= {"right": lambda sample: answer_to(model, sample), "how": {}, "gpus": None, "total": 64}
    names = {**globals(), **names, "model": model, "scenario": scenario, "log_dir": Path(log_dir)}
    names["reply"] = names["right"]
    exec(os.environ["HARNESS"], names)
    use_gpus(names["gpus"])

    logging = lg.LogSettings()
    logging.log_output.outdir = log_dir
    logging.enable_trace = False
    sut = lg.ConstructSUT(names["issue"], lambda: None)
    library = lg.ConstructQSL(names["total"], min(names["total"], 64), lambda _: None, lambda _: None)
    lg.StartTestWithLogSettings(sut, library, settings, logging)
    lg.DestroyQSL(library)
    lg.DestroySUT(sut)
    note("end")


if __name__ == "__main__":
    {"build": build, "run": run, "accuracy": run}[sys.argv[1]](*sys.argv[2:])
