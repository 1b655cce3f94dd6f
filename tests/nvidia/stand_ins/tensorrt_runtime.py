"""Stands in for TensorRT's runtime. Each row of an output is noise that the same rows of the inputs seed."""

import ctypes
import math
import sys
import zlib

import numpy as np
import tensorrt as trt
from faults import fail_if_asked
from model import use_gpus

_NOISE_PERIOD = 1021  # A whole picture of fresh noise would be slow.


class Engine:
    device_memory_size = 1 << 20

    def __init__(self, inputs, outputs, profile):
        self.inputs, self.outputs, self.profile = inputs, outputs, profile
        self._tensors = inputs | outputs
        self.num_io_tensors = len(self._tensors)
        use_gpus()

    def __getitem__(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return trt.TensorIOMode.INPUT if name in self.inputs else trt.TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return self._tensors[name]["shape"]

    def get_tensor_dtype(self, name):
        return np.dtype(self._tensors[name]["dtype"]).type

    def get_tensor_profile_shape(self, name, _profile_index):
        return self.profile.get(name) or [self.get_tensor_shape(name)] * 3

    def create_execution_context_without_device_memory(self):
        return _Context(self)


class _Context:
    def __init__(self, engine):
        self._engine = engine
        self._shapes, self._addresses = {}, {}

    def set_input_shape(self, name, shape):
        least, _, most = self._engine.get_tensor_profile_shape(name, 0)
        if not all(low <= size <= high for low, size, high in zip(least, shape, most, strict=True)):
            print(f"[TRT] [E] {name} of shape {shape} is outside {least}..{most}", file=sys.stderr)
            return False
        self._shapes[name] = shape
        return True

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def execute_async_v3(self, _stream):
        fail_if_asked()
        batch = self._shapes[self._engine[0]][0]
        inputs = [self._rows(name, self._shapes[name]) for name in self._engine.inputs]
        for name in self._engine.outputs:
            for index, row in enumerate(self._rows(name, [batch, *self._engine.get_tensor_shape(name)[1:]])):
                seeds = [zlib.crc32(rows[index % len(rows)]) for rows in inputs]
                noise = np.random.default_rng(seeds).uniform(-1, 1, _NOISE_PERIOD).astype(row.dtype)
                row[:] = np.resize(noise, len(row))
        return True

    def _rows(self, name, shape):
        dtype = np.dtype(self._engine.get_tensor_dtype(name))
        memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(self._addresses[name])
        return np.frombuffer(memory, dtype).reshape(shape[0], -1)
