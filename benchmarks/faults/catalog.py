"""What a fault is, and the sets of them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from benchmarks.faults.cases import alternatives
from mlconform.records import CATEGORIES

HERE = Path(__file__).resolve().parent
SETS = ("first", "second")

Wrapper = Literal["make", "subprocess", "multiprocessing", "bash", "mlcr", "retries"]

# A need is a program, a $VARIABLE, a py:module, or one of the two states of a host in `maker.has`.
_MLCR = ("$MLCONFORM_TEST_MLC_VENV", "$MLCONFORM_TEST_MLC_SCRIPTS", "$MLCONFORM_TEST_INFERENCE", "git")
_MODELS = ("py:torch", "py:torchvision", "py:transformers", "py:accelerate", "py:mlperf_loadgen")
_HARNESSES = ("py:absl", "py:cv2", "py:datasets", "py:onnx", "py:onnxruntime", "py:pycocotools", "py:scipy")
_FAMILY_NEEDS = {
    "builtin": ("isolation", *_MODELS),
    "reference": ("isolation", "$MLCONFORM_TEST_INFERENCE", *_MODELS, *_HARNESSES),
    "loadgen": ("isolation", "$MLCONFORM_TEST_INFERENCE", "py:mlperf_loadgen"),
    "framework": ("isolation", *_MODELS, "py:onnx", "py:onnxruntime", "py:pandas"),
    "server": ("isolation", *_MODELS, "py:gguf", "py:pandas", "py:fastapi", "py:uvicorn", "curl"),
    "mlcr": ("isolation", *_MLCR, "wget"),
    "pip": ("isolation", "py:pip", "py:setuptools"),
    "compiler": ("isolation", "g++", "make", "cmake"),
    "download": ("isolation", "git", "wget", "curl", "tar"),
    "container": ("isolation", "podman", "runc", "busybox"),
    "gpu": ("a GPU", *_MODELS),
}
_WRAPPER_NEEDS = {"make": ("make",), "mlcr": _MLCR}
# Nearly any cause holds one of these, so they would prove nothing.
_GENERIC = {"error", "failed", "failure", "fatal", "file", "invalid", "memory", "missing", "model", "python"}


class Fault(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One run of a real tool. Its name is `FAMILY-NUMBER`, so that a list of logs gives nothing away."""

    category: str  # `none` for a healthy run.
    how: str
    run: str  # One command, whose output is the log.
    setup: str = ""  # Bash, after prelude.sh and in the same shell as `run`. It must succeed.
    must_mention: str = ""
    under: tuple[Wrapper, ...] = ()  # Innermost first.
    needs: tuple[str, ...] = ()  # Besides those of its family and wrappers.

    def __post_init__(self) -> None:
        categories, mentions = alternatives(self.category), alternatives(self.must_mention)
        if not categories or not set(categories) <= set(CATEGORIES):
            raise ValueError(f"{self.category!r} is not a list of categories")
        if bool(mentions) == (self.healthy or "unknown" in categories):
            raise ValueError("must_mention is empty if, and only if, the log shows no cause")
        if generic := [text for text in mentions if text in _GENERIC or len(text) < 2]:
            raise ValueError(f"{generic[0]!r} is too generic for must_mention")

    @property
    def healthy(self) -> bool:
        return self.category == "none"


def family(name: str) -> str:
    return name.partition("-")[0]


def needs(name: str, fault: Fault) -> list[str]:
    wrappers = (need for wrapper in fault.under for need in _WRAPPER_NEEDS.get(wrapper, ()))
    return list(dict.fromkeys([*_FAMILY_NEEDS.get(family(name), ()), *wrappers, *fault.needs]))


def load(name: str) -> dict[str, Fault]:
    return msgspec.toml.decode((HERE / f"{name}.toml").read_bytes(), type=dict[str, Fault])


def select(faults: Mapping[str, Fault], wanted: Sequence[str]) -> dict[str, Fault]:
    if strangers := set(wanted) - {*faults, *map(family, faults)}:
        raise ValueError(f"The set has no fault or family named {', '.join(sorted(strangers))}.")
    return {name: fault for name, fault in faults.items() if not wanted or {name, family(name)} & {*wanted}}
