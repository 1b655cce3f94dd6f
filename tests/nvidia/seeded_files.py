"""Writes small model and data files in upstream's formats, at its paths: `seeded_files.py MODEL SCRATCH`.

The rig's Python runs this in the checkout, since only that one has the libraries for every format.
"""

import base64
import json
import struct
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

_SAMPLES = 128  # Where the loader takes any number.
_rng = np.random.default_rng(0)


def _new(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _weights(*shape):
    return _rng.normal(size=shape).astype("float32")


def _tokens(count, width):
    return _rng.integers(1000, 30000, (count, width), dtype="int32")


def _save_prompts(folder, lengths_name, width):
    lengths = _rng.integers(width // 2, width, _SAMPLES, dtype="int32")
    lengths[::2] = width  # So that an engine that is too short for the data set shows.
    np.save(_new(folder / "input_ids_padded.npy"), _tokens(_SAMPLES, width))
    np.save(folder / lengths_name, lengths)


def _save_checkpoint(path, config):
    data = _weights(8, 8).tobytes()
    tensors = {"lm_head.weight": {"dtype": "F32", "shape": [8, 8], "data_offsets": [0, len(data)]}}
    header = json.dumps(tensors).encode()
    _new(path).write_bytes(struct.pack("<Q", len(header)) + header + data)
    path.with_name("config.json").write_text(json.dumps(config))


def _save_onnx(path, nodes, inputs, outputs, weights=()):
    def tensors(described):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, *shape) in described.items()
        ]

    graph = helper.make_graph(nodes, path.stem, tensors(inputs), tensors(outputs), weights)
    onnx.save(helper.make_model(graph), _new(path))


def gptj(models, data):
    config = {"architecture": "GPTJForCausalLM", "mapping": {"tp_size": 1, "pp_size": 1}}
    _save_checkpoint(models / "GPTJ-6B/fp8-quantized-ammo/GPTJ-FP8-quantized/rank0.safetensors", config)
    _save_prompts(data / "cnn_dailymail_tokenized_gptj", "input_lengths.npy", 1919)


def llama(models, data):
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
    _save_checkpoint(models / "Llama3.1-8B/Meta-Llama-3.1-8B-Instruct/model.safetensors", config)
    _save_prompts(data / "llama3.1-8b", "input_lens.npy", 2540)
    # Only the stand-in for the quantizer looks at it, so it is not worth a library for Parquet.
    _new(data / "llama3.1-8b/mlperf_llama3.1-8b_calibration_1k/data.parquet").write_bytes(b"PAR1PAR1")


def bert(models, data):
    dense = [f"attention.self.{name}" for name in ("query", "key", "value")]
    dense += [f"{name}.dense" for name in ("attention.output", "intermediate", "output")]
    norms = ["attention.output.LayerNorm", "output.LayerNorm"]
    quantizers = [f"{name}._input_quantizer" for name in dense]
    quantizers += [f"attention.self.{name}_input_quantizer" for name in ("qv_a", "qv_b", "av_a", "av_b")]
    quantizers += [f"{name}.add_local_input_quantizer" for name in ("attention.output", "output")]
    layers = [f"bert.encoder.layer.{number}" for number in range(24)]

    affine = ["bert.embeddings.LayerNorm", "qa_outputs"]
    affine += [f"{layer}.{name}" for layer in layers for name in dense + norms]
    names = [f"{name}.{part}" for name in affine for part in ("weight", "bias")]
    names += [f"bert.embeddings.{name}_embeddings.weight" for name in ("word", "position", "token_type")]
    ranges = [f"{layer}.{name}._amax" for layer in layers for name in quantizers]
    ranges.append("bert.encoder.final_input_quantizer._amax")
    # One value each, which the builder spreads over a whole matrix.
    weights = [numpy_helper.from_array(_weights(1), name) for name in names]
    weights += [numpy_helper.from_array(np.array(4, "float32"), name) for name in ranges]
    ids = ("int64", "batch", 384)
    nodes = [helper.make_node("Identity", ["input_ids"], ["output"])]
    path = models / "bert/bert_large_v1_1_fake_quant.onnx"
    _save_onnx(path, nodes, {"input_ids": ids}, {"output": ids}, weights)

    tokens = _tokens(_SAMPLES, 384)
    arrays = {"input_ids": tokens, "segment_ids": np.zeros_like(tokens), "input_mask": np.ones_like(tokens)}
    for name, array in arrays.items():
        np.save(_new(data / f"squad_tokenized/{name}.npy"), array)


def whisper(models, data):
    folder = models / "whisper-large-v3"
    _save_whisper_weights(_new(folder / "large-v3.pt"))
    np.savez(folder / "mel_filters.npz", mel_128=abs(_weights(128, 201)))
    tokens = [f"{base64.b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256)]
    (folder / "multilingual.tiktoken").write_text("".join(tokens))

    manifest = []
    for number in range(1633):
        name = f"dev-all-repack/{number}.wav"
        with wave.open(str(_new(data / "whisper-large-v3" / name)), "wb") as audio:
            audio.setparams((1, 2, 16000, 0, "NONE", ""))
            audio.writeframes(_rng.integers(-9000, 9000, 800, dtype="int16").tobytes())
        manifest.append({"files": [{"fname": name, "duration": 0.05}], "transcript": "noise"})
    (data / "whisper-large-v3/dev-all-repack.json").write_text(json.dumps(manifest))


def _save_whisper_weights(path):
    import torch

    width = 8
    sizes = {"n_mels": 128, "n_vocab": 51866, "n_audio_ctx": 1500, "n_text_ctx": 448}
    for side in ("audio", "text"):
        sizes |= {f"n_{side}_state": width, f"n_{side}_head": 1, f"n_{side}_layer": 1}
    layers = ["encoder.conv1", "encoder.conv2", "encoder.ln_post", "decoder.token_embedding", "decoder.ln"]
    for attention in ("encoder.blocks.0.attn", "decoder.blocks.0.attn", "decoder.blocks.0.cross_attn"):
        layers += [attention + part for part in ("_ln", ".query", ".key", ".value", ".out")]
    for block in ("encoder.blocks.0", "decoder.blocks.0"):
        layers += [f"{block}.{part}" for part in ("mlp_ln", "mlp.0", "mlp.2")]
    weights = {f"{layer}.weight": _weights(width, width) for layer in layers}
    weights |= {f"{layer}.bias": _weights(width) for layer in layers}
    weights["decoder.positional_embedding"] = _weights(448, width)
    state = {name: torch.from_numpy(values) for name, values in weights.items()}
    torch.save({"dims": sizes, "model_state_dict": state}, path)


def sdxl(models, data):
    import torch

    def save_part(path, inputs, outputs):
        node = helper.make_node("Seeded", list(inputs), list(outputs))
        _save_onnx(models / "SDXL" / path, [node], inputs, outputs)

    for part, width, pooled in (("clip1", 768, [77, 768]), ("clip2", 1280, [1280])):
        outputs = {
            "text_embeddings": ("float16", "2B", *pooled),
            "hidden_states": ("float16", "2B", 77, width),
        }
        save_part(f"onnx_models/{part}/model.onnx", {"input_ids": ("int32", "2B", 77)}, outputs)
    latent = ("float16", "2B", 4, 128, 128)
    inputs = {
        "sample": latent,
        "timestep": ("float16", 1),
        "encoder_hidden_states": ("float16", "2B", 77, 2048),
        "text_embeds": ("float16", "2B", 1280),
        "time_ids": ("float16", "2B", 6),
    }
    save_part("modelopt_models/unetxl.fp8/unet.onnx", inputs, {"latent": latent})
    pictures = {"images": ("float32", "B", 3, 1024, 1024)}
    save_part("modelopt_models/vae.int8/vae.onnx", {"latent": ("float32", "B", 4, 128, 128)}, pictures)

    folder = data / "coco2014-tokenized-sdxl/5k_dataset_final"
    torch.save(torch.from_numpy(_weights(1, 4, 128, 128)), _new(folder / "latents.pt"))
    for name in (
        "prompt_ids_clip1",
        "prompt_ids_clip2",
        "negative_prompt_ids_clip1",
        "negative_prompt_ids_clip2",
    ):
        np.save(folder / f"{name}_padded_5k.npy", _tokens(5000, 77))


# The two nodes that upstream's graph surgery looks for when it fuses nothing, as with --force_calibration,
# and the calibration images.
def resnet50(models, data):
    nodes = [
        helper.make_node("Relu", ["input"], ["features"], "resnet_model/Relu_48"),
        helper.make_node("MatMul", ["features", "weights"], ["classes"], "resnet_model/dense/MatMul"),
    ]
    weights = [numpy_helper.from_array(np.zeros((2048, 1001), "float32"), "weights")]
    inputs, outputs = {"input": ("float32", 1, 2048, 7, 7)}, {"classes": ("float32", 1, 1001)}
    _save_onnx(models / "ResNet50/resnet50_v1.onnx", nodes, inputs, outputs, weights)
    _new(data / "imagenet/ResNet50/int8_linear/image").write_text("never read")
    for line in Path("data_maps/imagenet/cal_map.txt").read_text().splitlines():
        np.save(_new(data / f"imagenet/ResNet50/fp32/{line.split()[0]}.npy"), np.zeros(1))


if __name__ == "__main__":
    writers = {writer.__name__: writer for writer in (resnet50, gptj, bert, whisper, sdxl)}
    model, scratch = sys.argv[1:]
    (writers | {"llama3.1-8b": llama})[model](Path(scratch, "models"), Path(scratch, "preprocessed_data"))
