"""Stands in for TensorRT's builder. It accepts every call, and its engines hold only their largest inputs."""

import json
from types import SimpleNamespace
from unittest.mock import MagicMock

__version__ = "0.0.stand-in"


class _Anything(type):
    """Makes classes that can be derived from, and that have whatever attribute is asked for."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(cls, name, value := MagicMock(name=name))
        return value


def _network(*_):
    inputs = []

    def add_input(name, dtype, shape):
        inputs.append(SimpleNamespace(name=name, dtype=dtype, shape=shape))
        network.num_inputs, network.get_input = len(inputs), inputs.__getitem__
        return inputs[-1]

    def output(index):
        tensor = MagicMock()
        tensor.name = ("topk_layer_output_value", "topk_layer_output_index")[index]
        return tensor

    network = MagicMock(num_inputs=0, num_outputs=2, num_layers=0, has_implicit_batch_dimension=False)
    network.add_input, network.get_output = add_input, output
    return network


def Builder(_logger):  # noqa: N802
    largest_shapes = {}

    def set_shape(name, _least, _best, most):
        largest_shapes[name] = list(most)

    def serialize(*_):
        return json.dumps({"largest_shapes": largest_shapes}).encode()

    return MagicMock(
        create_network=_network,
        create_optimization_profile=lambda: MagicMock(set_shape=set_shape),
        build_serialized_network=serialize,
        build_engine=lambda *_: MagicMock(serialize=serialize),
    )


def nptype(dtype):
    return dtype


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    is_interface = name.startswith("I") and name[1].isupper()
    return globals().setdefault(name, _Anything(name, (), {}) if is_interface else MagicMock(name=name))
