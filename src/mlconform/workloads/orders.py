"""The receiving end of `implementations/builtin/client.py`, which orders one stage."""

import json
import os
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

_OUTPUTS = (1, 2)


class Order(NamedTuple):
    cwd: str
    env: dict[str, str]


def listen(name: str) -> socket.socket:
    """An abstract socket leaves no file behind. It has no permissions, so ask `is_ours` of each peer."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0{name}")
    listener.listen()
    return listener


def is_ours(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


@contextmanager
def receiving(connection: socket.socket) -> Iterator[Order]:
    """Within the block, this process writes to the client's log. Raises `ConnectionError` if it has gone."""
    _, outputs, _, _ = socket.recv_fds(connection, 1, len(_OUTPUTS))
    with writing_to(outputs), connection.makefile("rb") as stream:
        if not (line := stream.readline()).endswith(b"\n"):
            raise ConnectionError("the client gave no order")
        yield Order(**json.loads(line))


@contextmanager
def writing_to(outputs: Sequence[int]) -> Iterator[None]:
    """Takes over the descriptors, and closes them."""
    own = [os.dup(number) for number in _OUTPUTS]
    try:
        _replace_outputs(outputs)
        yield
    finally:
        _replace_outputs(own)


def _replace_outputs(descriptors: Sequence[int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    for descriptor, number in zip(descriptors, _OUTPUTS, strict=False):
        os.dup2(descriptor, number)
        os.close(descriptor)
