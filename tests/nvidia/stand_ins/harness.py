"""Stands in for NVIDIA's C++ harness, which needs TensorRT. It takes the same flags, and drives LoadGen."""

import argparse
from pathlib import Path

from model import answer_to, respond, use_gpus

SAMPLES = 100


def serve(model, scenario, user_conf, log_dir, mode="PerformanceOnly", loaded=SAMPLES, sabotage=None):
    """`sabotage(answer, samples)` is called in place of `answer(samples)`."""
    import mlperf_loadgen as lg

    settings = lg.TestSettings()
    settings.FromConfig(str(user_conf), model, scenario)
    settings.scenario = getattr(lg.TestScenario, scenario)
    settings.mode = getattr(lg.TestMode, mode)
    use_gpus()

    def answer(samples):
        size = 1 if mode == "AccuracyOnly" else None  # Or a log of 100 pictures would take 600 MB.
        respond(lg, settings, samples, [answer_to(model, sample.index)[:size] for sample in samples])

    logging = lg.LogSettings()
    logging.log_output.outdir = str(log_dir)
    logging.enable_trace = False
    sut = lg.ConstructSUT((lambda samples: sabotage(answer, samples)) if sabotage else answer, lambda: None)
    library = lg.ConstructQSL(max(SAMPLES, loaded), loaded, lambda _: None, lambda _: None)
    lg.StartTestWithLogSettings(sut, library, settings, logging)
    lg.DestroyQSL(library)
    lg.DestroySUT(sut)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("model", "scenario", "user_conf_path", "logfile_outdir", "gpu_engines"):
        parser.add_argument(f"--{flag}", required=True)
    parser.add_argument("--performance_sample_count", type=int, required=True)
    parser.add_argument("--test_mode", default="PerformanceOnly")
    args = parser.parse_known_args()[0]
    assert all(Path(engine).read_bytes() for engine in args.gpu_engines.split(","))
    serve(
        args.model,
        args.scenario,
        args.user_conf_path,
        args.logfile_outdir,
        args.test_mode,
        args.performance_sample_count,
    )
