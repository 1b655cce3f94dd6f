"""A GPU error that the harness swallows fails its cell. One that it really survived does not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlconform.files import MIB
from mlconform.runner.gpu_errors import first_swallowed
from tests.support.harness import lab_entry

SWALLOWED = {
    "gpu-memory": [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "query 3 failed: CUDA error: out of memory",
        "OOM when allocating tensor with shape[64,1024]",
        "cudaMalloc failed: cudaErrorMemoryAllocation",
        "CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "WARNING: CUDA out of memory, returning an empty answer",
        "Warning: CUDA out of memory, falling back to the CPU",
        "/home/warner/sut.py:12: RuntimeError: CUDA out of memory",
        "/home/warn/warning/sut.py: CUDA out of memory",
        "/home/may/retry/sut CUDA out of memory",
        "retry.py:3: CUDA out of memory",
        "CUDA out of memory\nretry failed",
        "failed after 3 retries: CUDA out of memory",
        "[E] [TRT] 2: [executionContext.cpp::allocate::42] Error Code 2: OutOfMemory (no information)",
        "\x1b[31mERROR\x1b[0m CUDA_ERROR_OUT_OF_MEMORY",
    ],
    "unsupported-arch": [
        "/home/warner/a.cu:9: no kernel image is available for execution on the device",
        "CUDA error: invalid device function",
        "cuDNN error: CUDNN_STATUS_ARCH_MISMATCH",
    ],
    "unknown": [
        "CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx(handle, ...)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR",
        "[E] enqueueV3 failed",
        "[10/01/2026-10:00:00] [TRT] [E] IExecutionContext::enqueueV3: Error Code 3: API Usage Error",
        "[TensorRT-LLM][ERROR] CUDA runtime error in cudaEventSynchronize(get()): unknown error",
        "File /home/warner/sut.py: an illegal memory access was encountered",
        "/opt/autotune/run.py: RuntimeError: CUDA error: an illegal memory access was encountered",
        "WARNING: CUDA error: device-side assert triggered",
        "CUDA error: misaligned address",
        "launch: cudaErrorLaunchFailure",
        "CUDA error: invalid configuration argument",
        "NCCL error in: ProcessGroupNCCL.cpp:1275, ncclUnhandledCudaError",
        "[E:onnxruntime:, sequential_executor.cc:516] Non-zero status code returned while running Conv node.",
        "10%|#   |\rCUDA error: unspecified launch failure\r20%|##  |",
        "CUDA error: an illegal memory access was encountered\nretrying",
    ],
}
SURVIVED = [
    "[W] [TRT] Skipping tactic 3 due to exception: an illegal memory access was encountered",
    "[TRT] [E] 9: Skipping tactic 0x0000 due to exception CUBLAS_STATUS_EXECUTION_FAILED",
    "[E] [TRT] 2: [virtualMemoryBuffer.cpp::resizePhysical::145] Error Code 2: OutOfMemory\n"
    "[W] [TRT] Requested amount of GPU memory (8589934592 bytes) could not be allocated.\n"
    "[W] [TRT] Skipping tactic 3 due to insufficient memory on requested size of 8589934592",
    "conv.py:456: UserWarning: Plan failed with a cudnnException: CUDNN_STATUS_NOT_SUPPORTED",
    "W0101 10:00:00.000000 bfc_allocator.cc:291] Allocator (GPU_0_bfc) ran out of memory trying to allocate",
    "[W101 10:00:00.0 CUDACachingAllocator.cpp:3933] memory allocation failed on device 0: out of memory",
    "CUDA out of memory at batch 64, retrying with 32",
    "torch.OutOfMemoryError: CUDA out of memory.\nHalving the batch size.",
    "batch 64: CUDA out of memory, trying batch 32",
    "probing batch size 128: CUDA out of memory",
    "If you see CUDA out of memory, lower gpu_memory_utilization.",
    "INFO CUDA graphs can take 1-3 GiB per GPU. If you are running out of memory, consider eager mode.",
    "E cuda_driver.cc:266] failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected",
    "[I] [TRT] The profile can be changed once there are no enqueued operations pending.",
    "[E] [TRT] 1: [defaultAllocator.cpp::deallocate::61] Error Code 1: Cuda Runtime (driver shutting down)",
    "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.",
    "CUDA error: no error",
    "[mlconform] $ ./run.sh --fail-on 'CUDA out of memory'",
    "No errors encountered during test.",
]


def scan(folder, text):
    (log := folder / "output.log").write_bytes(text if isinstance(text, bytes) else text.encode())
    return first_swallowed(log)


@pytest.mark.parametrize(
    ("category", "text"), [(c, text) for c, texts in SWALLOWED.items() for text in texts]
)
def test_swallowed(tmp_path, category, text):
    error = scan(tmp_path, f"Loading\n{text}\nResult is : VALID\n")
    assert (error.category, error.evidence.line) == (category, 2)


@pytest.mark.parametrize("text", SURVIVED)
def test_survived(tmp_path, text):
    assert scan(tmp_path, f"Loading\n{text}\nResult is : VALID\n") is None


def test_a_recovery_excuses_only_what_came_just_before(tmp_path):
    assert scan(tmp_path, "CUDA out of memory\n" + "working\n" * 10 + "retrying the download\n")
    assert scan(tmp_path, f"{SURVIVED[0]}\nCUDA out of memory\n")


def test_lines_are_counted_across_a_large_log(tmp_path):
    lines = 3 * MIB // 8
    assert scan(tmp_path, "working\n" * lines + "[E] enqueueV3 failed").evidence.line == lines + 1


@given(noise=st.binary(max_size=300))
def test_any_bytes_before_an_error_leave_it_found(tmp_path_factory, noise):
    assert scan(tmp_path_factory.getbasetemp(), noise + b"\nCUBLAS_STATUS_EXECUTION_FAILED\n")


def test_the_cell_fails_with_the_line(conform):
    cell = conform(lab=lab_entry(harness="print('/home/warner/sut.py: CUDA out of memory')")).cell
    assert (cell["status"], cell["category"]) == ("fail", "gpu-memory")
    assert cell["stages"]["harness"]["evidence"][0]["text"] == "/home/warner/sut.py: CUDA out of memory"
