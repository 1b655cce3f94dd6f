"""What inference servers print when they die, inside each server's own prefixes and last words."""
# ruff: noqa: E501

import pytest

from tests.diagnosis.logs import OUT_OF_MEMORY, diagnose, progress, traceback


def prefixed(prefix, text):
    return "\n".join(prefix + line for line in text.splitlines())


def llama(*lines):
    return prefixed("0.00.044.239 ", "\n".join(lines))


API, CORE = "(APIServer pid=11) ", "(EngineCore_DP0 pid=12) "
CORE_ERROR = CORE + "ERROR 01-02 10:00:02 [core.py:900] "
UVICORN_READY = "INFO:     Application startup complete."
# Each start holds the alarming lines that the server prints and survives.
VLLM_START = f"""\
{API}INFO 01-02 10:00:00 [utils.py:9] non-default args: {{'max_model_len': 512}}
{API}WARNING 01-02 10:00:00 [model.py:9] Casting torch.bfloat16 to torch.float16.
{CORE_ERROR}Cannot use FA version 2 is not supported due to \
FA2 is only supported on devices with compute capability >= 8
{CORE}INFO 01-02 10:00:03 [cuda.py:9] Using TRITON_ATTN attention backend"""
SGLANG_START = """\
[2026-01-02 10:00:00] server_args=ServerArgs(model_path='/m', watchdog_timeout=300, log_level='info')
[2026-01-02 10:00:01 TP0] Ignore import error when loading sglang.srt.models.x: No module named 'timm'
[2026-01-02 10:00:01 TP0] Load weight begin. avail mem=14.20 GB"""
TRTLLM_START = "[01/02/2026-10:00:00] [TRT-LLM] [I] Using LLM with PyTorch backend"
LLAMA_START = "warning: no usable GPU found, --gpu-layers option will be ignored\n" + llama(
    "I srv    load_model: loading model 'm.gguf'",
    "W common_fit_params: failed to fit params to free device memory: n_gpu_layers already set, abort",
    "W llama_context: n_ctx_seq (9216) > n_ctx_train (8192) -- possible training context overflow",
)
LLAMA_READY = llama("I srv          main: server is listening on http://127.0.0.1:8080")
LLAMA_NO_CUDA = llama("E ggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected")


def vllm(error):
    gave_up = "RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}"
    failed = prefixed(CORE_ERROR, "EngineCore failed to start.\n" + traceback(error))
    return [VLLM_START, failed, prefixed(CORE, traceback(error)), prefixed(API, traceback(gave_up))]


def vllm_config(error):
    heading = "pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig"
    tail = "[type=value_error, input_value=ArgsKwargs((), {'model': '/m'}), input_type=ArgsKwargs]"
    return [prefixed(API, traceback(f"{heading}\n  Value error, {error} {tail}"))]


def vllm_serving(error):
    dead = (
        "vllm.v1.engine.exceptions.EngineDeadError: "
        "EngineCore encountered an issue. See stack trace (above) for the root cause."
    )
    failed = prefixed(CORE_ERROR, "EngineCore encountered a fatal error.\n" + traceback(error))
    return [VLLM_START, API + UVICORN_READY, failed, prefixed(API, traceback(dead))]


def sglang(error):
    return [
        SGLANG_START,
        "[2026-01-02 10:00:02 TP0] Scheduler hit an exception: " + traceback(error),
        "[2026-01-02 10:00:02] Received sigquit from a child process. It usually means the child failed.",
    ]


def trtllm(error):
    return [TRTLLM_START, traceback(error), traceback("RuntimeError: Executor worker returned error")]


def llama_cpp(*errors):
    last = (
        "E srv    load_model: failed to load model, 'm.gguf'",
        "E srv main: exiting due to model loading error",
    )
    return [LLAMA_START, llama(*(f"E {error}" for error in errors), *last)]


def bare(*lines):
    return list(lines)


ODD = "IndexError: list index out of range"
NO_CUDA0 = 'error while handling argument "--device": invalid device: CUDA0\n\nusage:'
NO_KV_CACHE = (
    "llama_init_from_model: failed to initialize the context: failed to allocate buffer for kv cache"
)
ARCHITECTURES = f"are not supported for now. Supported architectures: {['SomeModelForCausalLM'] * 200}"
# fmt: off
DEATHS = [
    (vllm, "RuntimeError: Failed to infer device type, please set the environment variable", "driver", "no GPU"),
    (sglang, "RuntimeError: No accelerator (CUDA, XPU, HPU) or platform plugin is available.", "driver", "no GPU"),
    (trtllm, "ValueError: No GPU devices found on the node", "driver", "no GPU"),
    (bare, NO_CUDA0, "dependency", "CUDA0"),
    (bare, f"{LLAMA_NO_CUDA}\n{NO_CUDA0}", "driver", "GPU"),
    (bare, NO_CUDA0.replace("CUDA0", "cuda:0"), "bad-config", "cuda:0"),
    (bare, NO_CUDA0.replace("CUDA0", "CUDA1"), "bad-config", "CUDA1"),
    (bare, traceback("RuntimeError: AssertionError: Torch not compiled with CUDA enabled"), "dependency", "CUDA"),
    (vllm, "AssertionError: DP adjusted local rank 1 is out of bounds for 1 devices.", "bad-config", "gpu_count"),
    (vllm_config, "Total number of attention heads (9) must be divisible by tensor parallel size (2).", "bad-config", "gpu_count"),
    (vllm_config, "World size (2) is larger than the number of available GPUs (1) in this node.", "bad-config", "gpu_count"),

    (vllm, "ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0.", "unsupported-arch", "Bfloat16"),
    (vllm_config, "The quantization method fp8 is not supported for the current GPU. Minimum capability: 75. Current capability: 70.", "unsupported-arch", "SM 75"),
    (sglang, "RuntimeError: SGLang only supports sm75 and above.", "unsupported-arch", "SM 75"),
    (trtllm, "RuntimeError: Pre SM 80 GPUs do not support bfloat16", "unsupported-arch", "bfloat16"),
    (llama_cpp, "CUDA error: no kernel image is available for execution on the device", "unsupported-arch", "architecture"),
    (vllm, "ValueError: No valid attention backend found for cuda with Config(head_size=64). Reasons: {FLASH_ATTN: [compute capability not supported]}.", "unsupported-arch", "architecture"),
    (vllm_config, "The model type 'gemma2' does not support float16. Reason: Numerical instability.", "bad-config", "--precision"),
    (sglang, "ValueError: torch.bfloat16 is not supported for quantization method awq. Supported dtypes: [torch.float16]", "bad-config", "--precision"),

    (vllm, OUT_OF_MEMORY, "gpu-memory", "2.00 GiB"),
    (vllm_serving, OUT_OF_MEMORY, "gpu-memory", "2.00 GiB"),
    (vllm, "ValueError: No available memory for the cache blocks.", "gpu-memory", "`context`"),
    (vllm, "ValueError: Free memory on device cuda:0 (9.1/79.2 GiB) on startup is less than desired GPU memory utilization (0.92, 72.9 GiB).", "gpu-memory", "9.1/79.2 GiB"),
    (vllm, "ValueError: Available memory on node 0 (2.1/7.8 GiB) on startup is less than desired CPU memory utilization (0.92, 7.2 GiB).", "host-memory", "RAM"),
    (sglang, "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.", "gpu-memory", "KV cache"),
    (sglang, "ValueError: Loaded weights leave no GPU memory for the KV cache under --mem-fraction-static=0.8.", "gpu-memory", "KV cache"),
    (sglang, "RuntimeError: The memory capacity is unbalanced. Some GPUs may be occupied by other processes.", "gpu-memory", "nvidia-smi"),
    (sglang, "RuntimeError: Decode out of memory. Try to lower your batch size.", "gpu-memory", "KV cache"),
    (trtllm, "RuntimeError: Executor creation failed due to insufficient GPU memory.", "gpu-memory", "memory"),
    (llama_cpp, "alloc_buffer: allocating 900.00 MiB on device 0: cudaMalloc failed: out of memory", "gpu-memory", "memory"),
    (llama_cpp, f"alloc_tensor_range: failed to allocate CPU buffer of size 20738211840\n{NO_KV_CACHE}", "host-memory", "RAM"),

    (vllm_config, "User-specified max_model_len (9000) is greater than the derived max_model_len (max_position_embeddings=8192.0 or model_max_length=None in model's config.json).", "bad-config", "to 8192 or less"),
    (sglang, "ValueError: Warning: User-specified context_length (9000) is greater than the derived context_length (8192). This may lead to incorrect model outputs or CUDA errors.", "bad-config", "to 8192 or less"),

    (vllm_config, f"Model architectures ['FrobForCausalLM'] {ARCHITECTURES}", "dependency", "FrobForCausalLM"),
    (sglang, f"ValueError: Model architectures ['FrobForCausalLM'] {ARCHITECTURES}", "dependency", "FrobForCausalLM"),
    (trtllm, "ValueError: Unknown architecture for AutoModelForCausalLM: FrobForCausalLM", "dependency", "FrobForCausalLM"),
    (llama_cpp, "llama_model_load: error loading model: unknown model architecture: 'frob'", "dependency", "frob"),
    (llama_cpp, "llama_model_load: error loading model vocabulary: unknown pre-tokenizer type: 'frob'", "dependency", "frob"),
    (llama_cpp, "gguf_init_from_file_ptr: tensor 'a' has invalid ggml type 99. should be in [0, 42)\ngguf_init_from_file_ptr: failed to read tensor info", "dependency", "99"),
    (vllm_config, "Unknown quantization method: frob. Must be one of ['awq', 'fp8'].", "bad-config", "frob"),
    (vllm_config, "Quantization method specified in the model config (awq) does not match the quantization method specified in the `quantization` argument (fp8).", "bad-config", "awq"),
    (trtllm, "ValueError: unsupported quant mode: 12", "bad-config", "quant"),

    (vllm, "RuntimeError: Cannot find any model weights with `/m`", "missing-artifact", "/m"),
    (vllm_config, "Invalid repository ID or local directory specified: '/m'.", "missing-artifact", "/m"),
    (vllm, "ValueError: Following weights were not initialized from checkpoint: {'lm_head.weight'}", "corrupt-artifact", "lm_head.weight"),
    (llama_cpp, "gguf_init_from_file: failed to open GGUF file '/m.gguf' (No such file or directory)", "missing-artifact", "/m.gguf"),
    (llama_cpp, "gguf_init_from_file: failed to open GGUF file '/m.gguf' (Permission denied)", "permission", ""),
    (llama_cpp, "gguf_init_from_file_ptr: invalid magic characters: '@w??', expected 'GGUF'", "corrupt-artifact", "convert"),
    (llama_cpp, "gguf_init_from_file_ptr: failed to read magic", "corrupt-artifact", "folder"),
    (llama_cpp, "gguf_init_from_file_ptr: failed to read key-value pairs", "corrupt-artifact", "cut off"),
    (llama_cpp, "llama_model_load: tensor 'a' data is not within the file bounds, model is corrupted or incomplete", "corrupt-artifact", "cut off"),

    (bare, "vllm: error: unrecognized arguments: --frob", "bad-config", "unrecognized arguments: --frob"),
    (bare, "Error: No such option '--frob'.", "bad-config", "No such option"),
    (bare, "error: invalid argument: --frob", "bad-config", "invalid argument: --frob"),
    (bare, 'error while handling argument "-ctk": Unsupported cache type: q9', "bad-config", "command line"),
    (trtllm, "ValueError: LLM got invalid argument: frob", "bad-config", "command line"),
    (bare, llama("E srv start: couldn't bind HTTP server socket, hostname: 127.0.0.1, port: 8080"), "bad-config", "port"),
    (bare, f"{UVICORN_READY}\nERROR:    [Errno 98] error while attempting to bind on address: address already in use", "bad-config", "port"),
    (sglang, "ValueError: rpc_port at 30235 is not available in 30 seconds. rpc_port is used by a process already.", "bad-config", "port"),
    (bare, traceback("ImportError: Missing dependencies for serving. Install with `pip install transformers[serving]`"), "dependency", "advises: \"Install with `pip install transformers[serving]`"),
    (sglang, "ModuleNotFoundError: No module named 'sgl_kernel'", "dependency", "sgl_kernel"),
    (vllm_config, "Model architectures ['A'] failed to be inspected. Please check the logs for more details.", "dependency", "inspected"),
    (vllm_config, "The widget is sad.", "bad-config", "The widget is sad"),

    (vllm, ODD, "unknown", ODD),
    (vllm_serving, ODD, "unknown", ODD),
    (sglang, ODD, "unknown", ODD),
    (trtllm, ODD, "unknown", ODD),
    (llama_cpp, "llama_init_from_model: the widget is sad", "unknown", "the widget is sad"),
]
# fmt: on
HEALTHY = {
    "vllm": [VLLM_START, API + UVICORN_READY],
    "vllm-still-starting": [VLLM_START],
    "vllm-long-context-allowed": [
        f"{API}WARNING 01-02 10:00:00 [model.py:9] User-specified max_model_len (9000) is greater than "
        "the derived max_model_len (max_position_embeddings=8192)."
    ],
    "sglang": [SGLANG_START, "[2026-01-02 10:00:09] The server is fired up and ready to roll!"],
    "sglang-still-starting": [SGLANG_START],
    "trtllm": [TRTLLM_START, UVICORN_READY],
    "llama.cpp": [LLAMA_START, LLAMA_READY],
    "llama.cpp-still-starting": [LLAMA_START],
    "llama.cpp-on-the-cpu": [LLAMA_NO_CUDA, LLAMA_START, LLAMA_READY],
    "llama.cpp-refuses-a-request": [
        LLAMA_READY,
        llama(
            "E srv send_error: task id = 0, error: request (901 tokens) exceeds the available context size",
            "W srv stop: cancel task, id_task = 0",
            "I srv update_slots: all slots are idle",
        ),
    ],
}


@pytest.mark.parametrize("status", [None, 1])
@pytest.mark.parametrize(
    ("server", "error", "category", "words"), DEATHS, ids=[f"{d[0].__name__}-{d[1][:50]}" for d in DEATHS]
)
def test_the_cause_is_named(server, error, category, words, status):
    found = diagnose(*server(error), exit_status=status)
    assert found.category == category, found.cause
    assert words in f"{found.cause} {found.fix}"
    assert category == "unknown" or "No signature" not in found.cause


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_start_has_no_cause(name):
    found = diagnose(*HEALTHY[name])
    assert (found.category, found.fix) == ("none", "")


@pytest.mark.parametrize("name", HEALTHY)
def test_nothing_in_a_healthy_start_is_blamed_for_a_silent_death(name):
    assert diagnose(*HEALTHY[name], exit_status=1).category == "unknown"


def test_sglang_kills_itself_after_an_error_and_that_is_no_lack_of_ram():
    assert ODD in diagnose(*sglang(ODD), exit_status=-9).cause
    assert ODD in diagnose(*sglang(ODD), "Killed").cause
    assert diagnose(SGLANG_START, exit_status=-9).category == "host-memory"


@pytest.mark.parametrize("server", [vllm, vllm_serving, trtllm])
def test_the_last_words_do_not_hide_a_cause_far_above_them(server):
    *start, last_words = server(OUT_OF_MEMORY)
    assert diagnose(*start, progress(300), last_words, exit_status=1).category == "gpu-memory"


@pytest.mark.parametrize("server", [vllm, vllm_serving, sglang, trtllm])
def test_the_last_words_alone_are_a_failure(server):
    found = diagnose(server(ODD)[-1])
    assert found.category == "unknown"
    assert "worker process" in found.cause


def test_llama_cpp_can_die_after_it_was_ready():
    assert "GGML_ASSERT" in diagnose(LLAMA_READY, "ggml.c:9: GGML_ASSERT(n > 0) failed").cause
    assert diagnose(LLAMA_READY, llama("E CUDA error: out of memory")).category == "gpu-memory"
