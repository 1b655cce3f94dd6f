"""Finds a GPU error in the log of a harness that went on as if nothing had happened.

An error of execution spoils results, and most also ruin the CUDA context. It is survived only by a library
that was trying kernels out. A refusal, such as for lack of memory, spoils nothing if it is handled.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mlconform.files import MIB
from mlconform.records import Category, Evidence
from mlconform.redaction import printable

_LONGEST_LINE = 2000
_LINES_TO_RECOVER_IN = 4
# Every error below has one of these in it. Most of a log has none, and is passed over at once.
_CUES = (
    *(b"error", b"fail", b"_status_", b"[e]", b"memory", b"kernel image", b"illegal", b"assert", b"invalid"),
    *(b"misaligned", b"timed out", b"resources", b"_exhausted", b"non-zero", b"oom when", b"logging.cc"),
)


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.I)


_LIBRARY = r"\bCU(?:BLAS(?:LT)?|DNN|SPARSE|SOLVER|RAND|FFT)_(?:STATUS_)?"
_RUNTIME = r"\bcuda_?Error_?"
_TENSORRT_ERROR = (
    r"(?:\[E\]|\[TensorRT(?:-LLM)?\] ?\[?ERROR\b|\bERROR\b.{0,40}\bTensorRT\b|^E\d{4} .*logging\.cc)"
)

_EXECUTION = _any_of(
    r"an illegal (?:memory access|instruction) was encountered|device-side assert triggered",
    r"unspecified launch failure|launch timed out and was terminated|uncorrectable \w+ error",
    r"\bcuda\b.{0,60}(?:misaligned address|invalid program counter|hardware stack error)",
    _RUNTIME + r"(?:Illegal|Launch_?(?:Fail|Timeout)|Assert|Misaligned|ECC_?Uncorrectable|Invalid_?PC)",
    _LIBRARY + r"(?:EXEC(?:UTION)?_FAILED|MAPPING_ERROR|LAUNCH_FAILURE)",
    _TENSORRT_ERROR + r".*(?:\benqueue|\bexecute(?:_?V2|Internal)?\b|Cask \w+ execution)",
    r"\bnccl(?:UnhandledCuda|Internal|System|Remote)Error\b|\bNCCL (?:error|failure)\b ?(?:[:\d]|in\b)",
)
_REFUSALS: tuple[tuple[Category, re.Pattern[str]], ...] = (
    (
        "gpu-memory",
        _any_of(
            r"\b(?:cuda|gpu|cublas|cudnn|tensorrt|trt|device)\b.{0,80}(?:out of memory|\bOutOfMemory\b)",
            r"Error Code \d+: OutOfMemory",
            r"\bOutOfMemoryError\b(?<!java\.lang\.OutOfMemoryError)",
            r"\bcu(?:da)?M(?:em)?alloc\w*\W.{0,40}(?:fail|out of memory)",
            _RUNTIME + r"(?:MemoryAllocation|OUT_OF_MEMORY)",
            _LIBRARY + r"ALLOC(?:ATION)?_FAILED",
            r"OOM when allocating tensor|RESOURCE_EXHAUSTED: Out of memory",
            r"BFCArena::.*Failed to allocate memory",
        ),
    ),
    (
        "unsupported-arch",
        _any_of(
            r"no kernel image is available for execution|invalid device function",
            _RUNTIME + r"(?:NoKernelImage|NO_BINARY_FOR_GPU|Unsupported_?Ptx)",
            _LIBRARY + "ARCH_MISMATCH",
        ),
    ),
    (
        "unknown",
        _any_of(
            _LIBRARY + r"(?:INTERNAL_ERROR|NOT_SUPPORTED|NOT_INITIALIZED|INVALID_VALUE|BAD_PARAM)",
            _RUNTIME + r"(?:Invalid_?(?:Value|Configuration|(?:Resource_?)?Handle)|Launch_?Out|Unknown)",
            r"\b(?:CUDA|cuBLAS|cuDNN|Triton) (?:runtime |driver |kernel )?(?:error|failure)"
            r"(?: \[CUDA\])?(?::| \d| in | at )",
            r"too many resources requested for launch",
            _TENSORRT_ERROR + r".*\b(?:Cuda Runtime|Cuda Driver|Myelin|Cask|Cudnn|Cublas) \(",
            r"Non-zero status code returned while running \w+ node",
        ),
    ),
)

# These come before a program has used the GPU, or as it ends. Whether it used one is proven otherwise.
_NOT_OF_THE_RUN = _any_of(
    r"^\[mlconform\] ",  # Our own notes quote the command.
    r"\bcuInit\b|no CUDA-capable device|NO_?DEVICE\b|\bno error\b|cudaSuccess|error: ?(?:0|none)\b",
    r"driver shutting down|CudartUnloading|DEINITIALIZED|context is destroyed|::~|Error in destructor",
)
_ADVICE = _any_of(
    r"\b(?:if|may|might|can (?:cause|lead)|could (?:cause|lead)|avoid|prevent|in case)\b[^.:;]*$"
)
_TRYING_KERNELS = _any_of(
    r"\b(?:skip|ignor)\w* (?:this )?(?:tactic|choice|algo)|\btactic\b.*\bskip|auto-?tun|Plan failed with"
)
_RECOVERY = _any_of(
    r"\bretr(?:y|ying|ied)\b|trying again|\b(?:reducing|halving|lowering|splitting) (?:the )?batch",
    r"\bfall(?:ing|s)? ?back to\b|\brecovered\b",
    r"\b(?:trying|probing|switching to|continuing with) (?:an? )?(?:smaller )?batch",
)
_GIVING_UP = _any_of(
    r"\b(?:to|on|using) (?:the )?CPU|\b(?:skipp|dropp)\w+ (?:th\w+ )?(?:quer|sample|batch|request)",
    r"\breturning\b|\bgiving up\b|\bignor(?:ed|ing)\b|\b(?:no|not|without) retr",
    r"\bretr\w+ (?:also |has |have |was |were )?(?:failed|exhausted|exceeded)|\bafter \d+ retries",
)
# What a folder or script is called, such as /opt/autotune or retry.py, excuses nothing.
_PATH = re.compile(r"(?<![\w./-])(?:[\w.-]*/[\w./-]*|[\w.-]+\.(?:py|sh)\b)")
# A level as loggers print it, which a path or a name cannot be mistaken for.
_WARNING_LEVEL = re.compile(
    r"\[[WV]\]|\[W[:\s\d]|^W\d{4} |: W \w+/|\b[A-Z]\w+Warning: "
    r"|(?<![\w/.=-])(?i:warn(?:ing)?)(?=[]:]| (?![^ ]*/))"
)


@dataclass(frozen=True)
class GpuError:
    category: Category
    evidence: Evidence


def first_swallowed(log: Path) -> GpuError | None:
    """The first error that the run does not show to have survived."""
    pending: GpuError | None = None
    for number, line in _lines_of_interest(log):
        if pending and number > pending.evidence.line + _LINES_TO_RECOVER_IN:
            return pending
        words = _without_paths(line)
        if pending and (_TRYING_KERNELS.search(words) or _recovers(words)):
            pending = None
        if _NOT_OF_THE_RUN.search(words) or _TRYING_KERNELS.search(words):
            continue
        refusal = next(((name, found) for name, signs in _REFUSALS if (found := signs.search(line))), None)
        error = GpuError(refusal[0] if refusal else "unknown", Evidence(number, line.strip()))
        if (found := _EXECUTION.search(line)) and not _ADVICE.search(words[: found.start()]):
            return error
        if refusal and not _is_handled(line, words, refusal[1]):
            pending = pending or error
    return pending


def _is_handled(line: str, words: str, error: re.Match[str]) -> bool:
    before, within = words[: error.start()], words[error.start() : error.end()]
    if _ADVICE.search(before) or _ADVICE.search(within) or _recovers(words):
        return True
    return bool(_WARNING_LEVEL.search(line[: error.end()])) and not _GIVING_UP.search(words)


def _without_paths(line: str) -> str:
    """Of the same length, so that a place in one is the same place in the other."""
    return _PATH.sub(lambda path: " " * len(path[0]), line)


def _recovers(line: str) -> bool:
    return bool(_RECOVERY.search(line)) and not _GIVING_UP.search(line)


def _lines_of_interest(log: Path) -> Iterator[tuple[int, str]]:
    """Those with a cue and the few after each, numbered from 1. A progress bar's states share a number."""
    passed = wanted_until = 0
    with log.open("rb") as stream:
        while block := stream.read(MIB) + stream.readline(MIB):
            lowered = block.lower()
            cues = [cue for cue in _CUES if cue in lowered]
            if cues or passed < wanted_until:
                for number, line in enumerate(block.removesuffix(b"\n").split(b"\n"), passed + 1):
                    for part in line.split(b"\r"):
                        if any(map(part.lower().__contains__, cues)):
                            wanted_until = number + _LINES_TO_RECOVER_IN
                        if number <= wanted_until:
                            yield number, printable(part[:_LONGEST_LINE].decode(errors="replace"))
            passed += block.count(b"\n")
