"""An engine here is the inputs and outputs of the model that was parsed, and the shapes that it accepts."""

import json
from pathlib import Path
from types import SimpleNamespace

import onnx
from tensorrt_runtime import Engine


class Profile(dict):
    def add(self, name, min, opt, max):
        self[name] = [min, opt, max]


CreateConfig = SimpleNamespace


def modify_network_outputs(parts, names):
    _, network, parser = parts
    graph = onnx.load_from_string(parser.parse.call_args.args[0]).graph
    tensors = {tensor.name: tensor for tensor in (*graph.value_info, *graph.output)}
    network.described = {
        "inputs": {tensor.name: _describe(tensor) for tensor in graph.input},
        "outputs": {name: _describe(tensors[name]) for name in names},
    }
    return parts


def _describe(tensor):
    kind = tensor.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    return {"dtype": dtype, "shape": [size.dim_value or -1 for size in kind.shape.dim]}


def engine_from_network(parts, config):
    [profile] = config.profiles
    return parts[1].described | {"profile": profile}


def save_engine(engine, path):
    Path(path).write_text(json.dumps(engine))


def engine_from_bytes(data):
    return Engine(**json.loads(data))
