"""Opens the device that a stage was given, and no other."""

import torch

from mlconform.errors import StageFailure
from mlconform.files import GIB


def open_device(kind: str, *, cudnn_attention: bool = True) -> torch.device:
    torch.backends.cuda.enable_cudnn_sdp(cudnn_attention)
    # Left on, TF32 would make fp32 engines and references no more exact than fp16.
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise StageFailure(
            f"PyTorch {torch.__version__} was built without CUDA, so it cannot use this GPU.",
            category="dependency",
            fix="Install a CUDA build of PyTorch, or test the CPU with --gpu=cpu.",
        )
    torch.cuda.set_device(0)  # Raises the driver's own error where there is no usable GPU.
    return torch.device("cuda", 0)


def describe(device: torch.device) -> str:
    if device.type == "cpu":
        return f"the CPU, with PyTorch {torch.__version__}"
    card = torch.cuda.get_device_properties(device)
    return f"{card.name} (SM {card.major}{card.minor}, {card.uuid}), with PyTorch {torch.__version__}"


def peak_memory(device: torch.device) -> list[str]:
    if device.type == "cpu":
        return []
    torch.cuda.synchronize()  # A kernel's fault shows only at the next wait.
    most = torch.cuda.max_memory_reserved()
    torch.cuda.reset_peak_memory_stats()  # For the next stage of this process.
    return [f"PyTorch held at most {most / GIB:.2f} GiB of GPU memory."]
