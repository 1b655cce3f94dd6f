"""Proves that a framework computes on the GPU here: `python3 gpu_proof.py FRAMEWORK`.

The reference harnesses fall back to the CPU, some without a word. MLC runs a copy of this file just before
the harness, with the harness's own Python, libraries and variables, so it imports nothing of the package. It
writes what it found beside itself.
"""

import importlib
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

# An ONNX model of one Relu from x to y, each a single float.
_ONNX_MODEL = (
    b'\x08\x07:3\n\x0c\n\x01x\x12\x01y"\x04Relu\x12\x01g'
    b"Z\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x02\x10\r"
)


def _problem_with(framework: str) -> str:
    if framework == "onnxruntime":
        runtime = importlib.import_module("onnxruntime")
        used = runtime.InferenceSession(_ONNX_MODEL, providers=["CUDAExecutionProvider"]).get_providers()
        return "" if "CUDAExecutionProvider" in used else f"ONNX Runtime falls back to {', '.join(used)}"
    if framework == "tf":
        found = importlib.import_module("tensorflow").config.list_physical_devices("GPU")
        return "" if found else "TensorFlow finds no GPU"
    torch = importlib.import_module("torch")
    return "" if torch.cuda.is_available() else f"PyTorch {torch.__version__} finds no CUDA device"


def main(framework: str) -> int:
    with suppress(OSError):  # By this name, our own use of the GPU is not taken for the harness's.
        Path("/proc/self/comm").write_text("mlconform-check")
    try:
        problem = _problem_with(framework)
    except Exception as error:  # Whatever it is, it is the answer.
        problem = f"{type(error).__name__}: {error}"
    found = {"problem": problem, "devices": os.environ.get("CUDA_VISIBLE_DEVICES", "")}
    Path(__file__).with_suffix(".json").write_text(json.dumps(found))
    return 1 if problem else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
