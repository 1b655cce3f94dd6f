"""An engine's weights as one flat file that is the image of one block of device memory.

Threads copy pieces through small pinned buffers, so the host never holds the weights.
`torch.export.save` and safetensors take many times as long.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from msgspec import Struct
from torch import Tensor

from mlconform.files import MIB

_ALIGNMENT = 512  # As PyTorch's allocator gives. Fast kernels need at least 16.
_PIECE_BYTES = 8 * MIB
_MOST_THREADS = 12

_Piece = tuple[int, Tensor]  # An offset in the file, and the bytes that belong there.


class Layout(Struct, frozen=True):
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tensor.stride())

    @property
    def torch_dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.dtype)
        return dtype

    def zeros(self, device: torch.device) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.torch_dtype, device=device).zero_()

    def view(self, block: Tensor, offset: int) -> Tensor:
        return block[offset:].view(self.torch_dtype).as_strided(self.shape, self.strides)


def write(path: Path, tensors: Iterable[Tensor]) -> tuple[list[int], int]:
    """Returns where each tensor starts, and the size of the file."""
    offsets, pieces, size = [], [], 0
    for tensor in tensors:
        span = 1 + sum(
            (length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        data = tensor.as_strided((span,), (1,)).view(torch.uint8)
        offsets.append(size)
        pieces += _split(data, size)
        size += len(data) + -len(data) % _ALIGNMENT
    with path.open("wb") as file:

        def write_piece(offset: int, data: Tensor, staging: Tensor) -> None:
            unwritten = staging.copy_(data).numpy().data
            while unwritten:
                written = os.pwrite(file.fileno(), unwritten, offset + len(data) - len(unwritten))
                unwritten = unwritten[written:]

        _in_parallel(write_piece, pieces)
        file.truncate(size)
    return offsets, size


def read(path: Path, size: int, device: torch.device) -> Tensor:
    block = torch.empty(size, dtype=torch.uint8, device=device)
    with path.open("rb") as file:

        def read_piece(offset: int, data: Tensor, staging: Tensor) -> None:
            unread = staging.numpy().data
            while unread:
                if not (count := os.preadv(file.fileno(), [unread], offset + len(data) - len(unread))):
                    raise EOFError(f"{path} is cut short")
                unread = unread[count:]
            data.copy_(staging)

        _in_parallel(read_piece, _split(block, 0))
    return block


def _split(data: Tensor, offset: int) -> list[_Piece]:
    return [
        (offset + number * _PIECE_BYTES, piece)
        for number, piece in enumerate(torch.split(data, _PIECE_BYTES))
    ]


def _in_parallel(move: Callable[[int, Tensor, Tensor], None], pieces: Sequence[_Piece]) -> None:
    threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)), len(pieces))

    def work(first: int) -> None:
        staging = torch.empty(_PIECE_BYTES, dtype=torch.uint8, pin_memory=pieces[0][1].is_cuda)
        for offset, data in pieces[first::threads]:
            move(offset, data, staging[: len(data)])

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
