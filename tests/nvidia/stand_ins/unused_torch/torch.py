"""Stands in for PyTorch's CUDA build, which the new layout imports and ResNet-50 never uses."""

from tensorrt import __getattr__  # noqa: F401
