"""Stands in for PyTorch where upstream imports it and the model never uses it. The real one loads slowly."""

from tensorrt import __getattr__  # noqa: F401
