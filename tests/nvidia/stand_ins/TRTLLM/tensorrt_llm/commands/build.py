"""Stands in for trtllm-build."""

import argparse
import json
import time
from pathlib import Path

_SIZES = {
    "max_batch_size": 2048,
    "max_input_len": 1024,
    "max_seq_len": 2048,
    "max_beam_width": 1,
    "max_num_tokens": 8192,
    "max_encoder_input_len": 1024,
}

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("checkpoint_dir", "output_dir"):
    parser.add_argument(f"--{flag}", type=Path, required=True)
for flag, default in _SIZES.items():
    parser.add_argument(f"--{flag}", type=int, default=default)
args = parser.parse_known_args()[0]

assert (args.checkpoint_dir / "rank0.safetensors").read_bytes(), "the checkpoint is empty"
config = {
    "pretrained_config": json.loads((args.checkpoint_dir / "config.json").read_text()),
    "build_config": {name: getattr(args, name) for name in _SIZES},
}
(args.output_dir / "config.json").write_text(json.dumps(config))
# No two real builds give the same bytes, and a test must be able to see a second one.
(args.output_dir / "rank0.engine").write_text(json.dumps(config | {"built_at": time.time_ns()}))
