"""Stands in for cuda-python. It shows one RTX 4090."""

import ctypes
from enum import IntEnum
from types import SimpleNamespace

__version__ = "12.4.0"

_ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 8,
    "COMPUTE_CAPABILITY_MINOR": 9,
    "INTEGRATED": 0,
    "HOST_NUMA_ID": -1,
}
_Result = IntEnum("_Result", {"cudaSuccess": 0})


class _Library:
    CUresult = cudaError_t = nvrtcResult = _Result  # noqa: N815
    CUdevice = CUcontext = int
    cudaEventDefault, cudaEventDisableTiming = 0, 2  # noqa: N815
    cudaMemcpyKind = SimpleNamespace(cudaMemcpyDeviceToHost=2)  # noqa: N815
    CUdevice_attribute = SimpleNamespace(**{f"CU_DEVICE_ATTRIBUTE_{name}": name for name in _ATTRIBUTES})

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        answers = {
            "cuDeviceGetCount": lambda: 1,
            "cuDeviceGetName": lambda *_: b"NVIDIA GeForce RTX 4090",
            "cuDeviceTotalMem": lambda _: 24564 << 20,
            "cuDeviceGetAttribute": lambda attribute, _: _ATTRIBUTES[attribute],
            "cudaMemcpyAsync": lambda to, source, size, *_: ctypes.memmove(to, source, size),
        }
        return lambda *arguments: (_Result(0), answers.get(name, lambda *_: 0)(*arguments))


cuda = cudart = nvrtc = _Library()
