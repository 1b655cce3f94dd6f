"""An engine's weights as the image of one block of device memory, in one file or in several shards.

Threads copy pieces through small pinned buffers, so the host never holds the weights. `torch.export.save` and
safetensors take many times as long.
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
# A file takes one write at a time, so large weights have a shard for each thread.
_LEAST_SHARD_BYTES = 128 * MIB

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
    """Returns where each tensor starts, and the size of the block."""
    placed, size = [], 0
    for tensor in tensors:
        span = 1 + sum(
            (length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        data = tensor.as_strided((span,), (1,)).view(torch.uint8)
        placed.append((size, data))
        size += len(data) + -len(data) % _ALIGNMENT

    def write_shard(file: Path, length: int, pieces: Sequence[_Piece], staging: Tensor) -> None:
        with file.open("wb") as stream:
            for offset, data in pieces:
                stream.seek(offset)
                stream.write(staging[: len(data)].copy_(data).numpy().data)
            stream.truncate(length)

    _for_each_shard(write_shard, path, size, placed)
    return [offset for offset, _ in placed], size


def read(path: Path, size: int, device: torch.device) -> Tensor:
    def read_shard(file: Path, _: int, pieces: Sequence[_Piece], staging: Tensor) -> None:
        with file.open("rb") as stream:
            for _, data in pieces:
                if stream.readinto(staging[: len(data)].numpy().data) != len(data):
                    raise EOFError(f"{file} is cut short")
                data.copy_(staging[: len(data)])

    block = torch.empty(size, dtype=torch.uint8, device=device)
    _for_each_shard(read_shard, path, size, [(0, block)])
    return block


def _for_each_shard(
    move: Callable[[Path, int, Sequence[_Piece], Tensor], None],
    path: Path,
    size: int,
    placed: Sequence[_Piece],
) -> None:
    """The first shard is `path`, such as weights.bin, and the next are weights.1.bin and so on."""
    length = max(-(-size // _MOST_THREADS), _LEAST_SHARD_BYTES)

    def work(number: int) -> None:
        start, end = number * length, min((number + 1) * length, size)
        pieces = [
            (at - start, data[at - offset : min(at + _PIECE_BYTES, end) - offset])
            for offset, data in placed
            for at in range(max(offset, start), min(offset + len(data), end), _PIECE_BYTES)
        ]
        staging = torch.empty(_PIECE_BYTES, dtype=torch.uint8, pin_memory=placed[0][1].is_cuda)
        move(path.with_suffix(f".{number}{path.suffix}") if number else path, end - start, pieces, staging)

    with ThreadPoolExecutor(min(_MOST_THREADS, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(work, range(-(-size // length))))
