"""`tiny_imagenet.py DIR` writes a toy model with ResNet-50's inputs and outputs, and 16 random images.

It needs numpy, onnx and OpenCV, so run it with the Python of the harness's virtual environment.
"""

import sys
import tarfile
from pathlib import Path

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def write_model(path, random, *, largest_batch=None):
    """With `largest_batch`, it raises an error on a larger one."""
    nodes = [
        helper.make_node("ReduceMean", ["input_tensor:0"], ["colour"], axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["colour", "weights"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["ArgMax:0"], axis=1, keepdims=0),
    ]
    batch = largest_batch or "N"
    graph = helper.make_graph(
        nodes,
        "toy",
        [helper.make_tensor_value_info("input_tensor:0", TensorProto.FLOAT, [batch, 3, 224, 224])],
        [helper.make_tensor_value_info("ArgMax:0", TensorProto.INT64, [batch])],
        [numpy_helper.from_array(random.normal(size=(3, 1001)).astype("float32"), "weights")],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)


def main(folder):
    random = np.random.default_rng(0)
    write_model(folder / "resnet50_v1.onnx", random)
    write_model(folder / "one-at-a-time" / "resnet50_v1.onnx", random, largest_batch=1)
    names = [f"image-{number}.JPEG" for number in range(16)]
    for kind in ("images", "preprocessed"):
        (folder / kind).mkdir()
    for name in names:
        # One colour each. Noise would average to grey, and the model would give every image one label.
        cv2.imwrite(
            str(folder / "images" / name), np.full((256, 256, 3), random.integers(0, 255, 3), "uint8")
        )
        np.save(folder / "preprocessed" / f"{name}.npy", random.normal(size=(3, 224, 224)).astype("float32"))
    labels = folder / "images" / "val_map.txt"
    labels.write_text("".join(f"{name} {label}\n" for label, name in enumerate(names)))
    (folder / "val.txt").write_text(labels.read_text())
    with tarfile.open(folder / "labels.tar.gz", "w:gz") as archive:
        archive.add(labels, "val.txt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
