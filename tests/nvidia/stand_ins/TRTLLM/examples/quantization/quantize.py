"""Stands in for TensorRT-LLM's quantizer. It copies the weights."""

import argparse
import json
import shutil
from pathlib import Path

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("model_dir", "output_dir", "calib_dataset"):
    parser.add_argument(f"--{flag}", type=Path, required=True)
for flag in ("tp_size", "pp_size", "calib_size"):
    parser.add_argument(f"--{flag}", type=int, required=True)
parser.add_argument("--dtype", choices=["float16", "bfloat16"])
parser.add_argument("--qformat", choices=["fp8"], help="The simulated card has no fp4.")
parser.add_argument("--kv_cache_dtype", choices=["int8", "fp8"])
args = parser.parse_args()

assert any(args.calib_dataset.iterdir()), "there is nothing to calibrate with"
config = json.loads((args.model_dir / "config.json").read_text())
config["mapping"] = {"tp_size": args.tp_size, "pp_size": args.pp_size}
(args.output_dir / "config.json").write_text(json.dumps(config))
shutil.copy(args.model_dir / "model.safetensors", args.output_dir / "rank0.safetensors")
