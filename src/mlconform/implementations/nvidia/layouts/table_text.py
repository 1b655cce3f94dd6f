"""Writes a starting config as an `EXPORTS` table."""

from collections.abc import Mapping
from dataclasses import dataclass

from mlconform.implementations.nvidia.releases import RATE_FIELDS
from mlconform.implementations.nvidia.sizing import Code, Start


@dataclass(frozen=True)
class _Facts:
    """What a class inherits from its base, and a table must spell out."""

    data: str = ""  # `tensor_path`, under build/.
    input_dtype: str = "int32"
    map_path: str = ""
    tokens: tuple[int, int] | None = None  # The longest input and the longest sequence.


_FACTS = {
    "resnet50": _Facts("preprocessed_data/imagenet/ResNet50/int8_linear", "int8", "imagenet"),
    "retinanet": _Facts(
        "preprocessed_data/open-images-v6-mlperf/validation/Retinanet/int8_linear",
        "int8",
        "open-images-v6-mlperf",
    ),
    "dlrm-v2": _Facts(input_dtype="fp16"),
    "sdxl": _Facts("preprocessed_data/coco2014-tokenized-sdxl/5k_dataset_final/"),
    "llama2-70b": _Facts("preprocessed_data/llama2-70b/", tokens=(1024, 2048)),
    "mixtral-8x7b": _Facts("preprocessed_data/moe/", tokens=(2048, 3072)),
    "llama3.1-8b": _Facts("preprocessed_data/llama3.1-8b/", tokens=(2540, 2668)),
    "llama3.1-405b": _Facts("preprocessed_data/llama3.1-405b/", tokens=(20000, 22000)),
    "deepseek-r1": _Facts("preprocessed_data/deepseek-r1/", tokens=(3140, 23140)),
    "gpt-oss-120b": _Facts("data/gpt-oss/v4/perf", tokens=(15536, 25776)),
    "whisper": _Facts("preprocessed_data/whisper-large-v3/", "fp32"),
    "rgat": _Facts(input_dtype="int64"),
}
_CRITEO = "/home/mlperf_inf_dlrmv2/criteo/day23"
_FIELD_MODULES = {
    "model_fields": "code.fields.models",
    "harness_fields": "code.fields.harness",
    "loadgen_fields": "code.fields.loadgen",
    "engine_fields": "code.fields.gen_engines",
    "llm_fields": "code.llmlib.fields",
    "dlrm_fields": "code.dlrm-v2.tensorrt.fields",
    "whisper_fields": "code.whisper.tensorrt.fields",
}


def exports(start: Start, more: Mapping[str, object] | None = None) -> str:
    fields = {**_table_fields(start), **(more or {})}
    lines = ["from importlib import import_module", "", "import code.common.constants as C", ""]
    for alias, module in _FIELD_MODULES.items():
        if any(field.startswith(alias) for field in fields):
            lines.append(f"{alias} = import_module({module!r})")
    lines += ["", "base = {"]
    for field, value in fields.items():
        if len(line := f"    {field}: {value!r},") > 110 and isinstance(value, dict):
            lines += [f"    {field}: {{", *(f"        {k!r}: {v!r}," for k, v in value.items()), "    },"]
        else:
            lines.append(line)
    lines += ["}", "", "EXPORTS = {"]
    harness = "C.HarnessType.Custom"
    for target in (0.99, 0.999) if start.benchmark.two_targets and start.benchmark.llm else (0.99,):
        lines.append(
            f"    C.WorkloadSetting({harness}, C.AccuracyTarget({target}), C.PowerSetting.MaxP): base,"
        )
    return "\n".join([*lines, "}", ""])


def _table_fields(start: Start) -> dict[str, object]:
    model, facts = start.cell.model, _FACTS[start.cell.model]
    field, rate = RATE_FIELDS[start.cell.scenario]
    fields: dict[str, object] = {
        "model_fields.gpu_batch_size": start.benchmark.batch_sizes(start.batch_size),
        "model_fields.precision": _sdxl_precision(start) if model == "sdxl" else start.precision,
        "model_fields.input_dtype": facts.input_dtype,
        f"loadgen_fields.{field}": rate,
    }
    if facts.data:
        fields["harness_fields.tensor_path"] = f"build/{facts.data}"
    if facts.map_path:
        fields["harness_fields.map_path"] = f"data_maps/{facts.map_path}/val_map.txt"
    if facts.tokens:
        return fields | _llm_fields(start, *facts.tokens)
    if model == "whisper":
        return fields | _whisper_fields(start)
    fields["model_fields.input_format"] = "linear"
    if model != "rgat":
        fields |= {"harness_fields.gpu_copy_streams": 1, "harness_fields.gpu_inference_streams": 1}
    if model == "dlrm-v2":
        files = ("fp16/day_23_dense.npy", "fp32/day_23_sparse_concatenated.npy")
        fields["harness_fields.tensor_path"] = ",".join(f"{_CRITEO}/{name}" for name in files)
        fields["harness_fields.coalesced_tensor"] = True
        fields["dlrm_fields.embedding_weights_on_gpu_part"] = start.share_of_tables
    return fields


def _llm_fields(start: Start, longest_input: int, longest_sequence: int) -> dict[str, object]:
    model, count = start.cell.model, start.split
    tokens = {"max_num_tokens": 1 << (longest_input - 1).bit_length()}
    generation = "generation_config_performance" if model == "gpt-oss-120b" else "generation_config"
    fields: dict[str, object] = {
        "llm_gen_config_path": f"code/{start.benchmark.name}/tensorrt/{generation}.json",
        "use_token_latencies": True,
        "tensor_parallelism": count,
        "pipeline_parallelism": 1,
        "trtllm_build_flags": tokens | {"max_input_len": longest_input, "max_seq_len": longest_sequence},
        "trtllm_runtime_flags": tokens,
        "trtllm_checkpoint_flags": start.checkpoint_flags,
    }
    fields |= {"moe_expert_parallelism": count} if start.benchmark.served else {}
    return {f"llm_fields.{name}": value for name, value in fields.items()}


def _whisper_fields(start: Start) -> dict[str, object]:
    frames = 3000  # Thirty seconds of audio.
    both = {"max_batch_size": start.batch_size, "max_beam_width": 1, "moe_plugin": "disable"}
    encoder = {"max_input_len": frames, "max_seq_len": frames, "gemm_plugin": "disable"}
    decoder = {"max_input_len": 14, "max_seq_len": 174, "max_encoder_input_len": frames}
    half = "float16"
    return {
        "llm_fields.llm_gen_config_path": "code/whisper/tensorrt/generation_config.json",
        "llm_fields.trtllm_runtime_flags": {"max_num_tokens": frames},
        "whisper_fields.whisper_encoder_build_flags": {**both, **encoder, "bert_attention_plugin": half},
        "whisper_fields.whisper_decoder_build_flags": {
            **both,
            **decoder,
            **dict.fromkeys(("gpt_attention_plugin", "gemm_plugin"), half),
        },
    }


def _sdxl_precision(start: Start) -> dict[str, object]:
    names = {"clip1": "fp32", "clip2": "fp32", "unet": start.precision, "vae": "fp32"}
    return {part: Code(f"C.Precision.{name.upper()}") for part, name in names.items()}
