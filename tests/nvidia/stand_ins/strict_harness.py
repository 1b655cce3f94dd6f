"""Stands in for the compiled harnesses of BERT and GPT-J, and refuses an engine that does not fit the run."""

import json
import sys
from pathlib import Path

import numpy as np
from gflags import parse_flags
from harness import serve


def _batch_of_bert(engine, _flags):
    return engine["largest_shapes"]["cu_seqlens"][0] - 1


def _batch_of_llm(engine, flags):
    generation = json.loads(Path(flags.llm_gen_config_path).read_text())["generation_config"]
    built, split = engine["build_config"], engine["pretrained_config"]["mapping"]
    assert generation["runtime_beam_width"] <= built["max_beam_width"], "the engine has too few beams"
    assert split["tp_size"] == flags.tensor_parallelism, "the engine is split another way"
    return built["max_batch_size"]


if __name__ == "__main__":
    kind = sys.argv.pop(1)
    flags = parse_flags(f"code/harness/harness_{kind}/main_{kind}.cc")
    engine = json.loads(Path(flags.gpu_engines).read_text())
    built_batch = {"bert": _batch_of_bert, "llm": _batch_of_llm}[kind](engine, flags)
    assert flags.gpu_batch_size <= built_batch, f"the engine was built for a batch of {built_batch}"
    for path in flags.tensor_path.split(","):
        assert len(np.load(path)) >= flags.performance_sample_count, f"{path} has too few samples"
    serve(
        flags.model,
        flags.scenario,
        flags.user_conf_path,
        flags.logfile_outdir,
        flags.test_mode,
        flags.performance_sample_count,
    )
