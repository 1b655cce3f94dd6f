"""The connection to Docker or podman. Whatever goes wrong with it becomes a failure with a fix."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from mlconform.errors import StageFailure

FIRST_ANSWER_SECONDS = 6
ANSWER_SECONDS = 20
# Making a container can mean copying its image, and the NVIDIA hook wakes every GPU that it adds.
START_SECONDS = 180

_OLDEST_API = "1.40"  # Docker 19.03, the first with GPU requests.
_START_THE_ENGINE = (
    "Start Docker (`sudo systemctl start docker`), or start podman's service (`systemctl --user start "
    "podman.socket`) and set DOCKER_HOST to its socket."
)


class NotFound(StageFailure):
    """The engine does not know the image or container."""


class ContainerEngine:
    def __init__(self) -> None:
        import docker

        self.address = os.environ.get("DOCKER_HOST") or "its default socket"
        with self._explained("connect"):
            greeter = docker.from_env(version=_OLDEST_API, timeout=FIRST_ANSWER_SECONDS).api
            with greeter:
                # Unversioned, since engines drop old versions. Any answer shows that it is alive.
                greeter.get(f"{greeter.base_url}/_ping", timeout=FIRST_ANSWER_SECONDS)
            self._api: Any = docker.from_env(timeout=ANSWER_SECONDS).api
            self.version: dict[str, Any] = self._api.version()

    @contextmanager
    def calling(self, purpose: str, seconds: float = ANSWER_SECONDS) -> Iterator[Any]:
        """The SDK's low-level client. `purpose` completes "The container engine could not ..."."""
        self._api.timeout = seconds
        with self._explained(purpose):
            yield self._api

    @property
    def is_podman(self) -> bool:
        return any("podman" in part.get("Name", "").lower() for part in self.version.get("Components") or ())

    @property
    def program(self) -> str:
        return "podman" if self.is_podman else "docker"

    @cached_property
    def info(self) -> dict[str, Any]:
        with self.calling("describe itself") as api:
            return dict(api.info())

    @property
    def is_rootless(self) -> bool:
        options = self.info.get("SecurityOptions") or ()
        return bool(self.info.get("Rootless")) or "name=rootless" in options  # Podman's word, and Docker's.

    def close(self) -> None:
        self._api.close()

    @contextmanager
    def _explained(self, purpose: str) -> Iterator[None]:
        from docker import errors
        from urllib3.exceptions import HTTPError

        try:
            yield
        except errors.APIError as error:
            raise (NotFound if error.status_code == 404 else StageFailure)(
                f"The container engine could not {purpose}: {str(error.explanation or error).strip()}",
                category="container",
                fix="Check this implementation's container keys in the lab file, and the engine's own log.",
            ) from None
        except (errors.DockerException, HTTPError, OSError, ValueError) as error:
            raise self._unreachable(error) from None

    def _unreachable(self, error: BaseException) -> StageFailure:
        causes = [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        engine = f"The container engine (Docker daemon) at {self.address}"
        if any(isinstance(cause, PermissionError) for cause in causes):
            return StageFailure(
                f"{engine} refuses this user: permission denied.",
                category="permission",
                fix="Join the socket's group (`sudo usermod -aG docker $USER`, then log in again), or use a "
                "rootless engine.",
            )
        if any(isinstance(cause, TimeoutError) for cause in causes):
            return StageFailure(
                f"{engine} does not answer.",
                category="container",
                fix="Restart it (`sudo systemctl restart docker`), and check that its disk is not full.",
            )
        detail = next((c.strerror for c in causes if isinstance(c, OSError) and c.strerror), None) or error
        return StageFailure(
            f"{engine} cannot be reached: {detail}.", category="container", fix=_START_THE_ENGINE
        )


class Channel:
    """An attached connection: a process's standard input one way, and its output the other."""

    def __init__(self, attached: Any) -> None:
        self._attached = attached  # It holds the HTTP response, whose collection would close the socket.
        self._socket = getattr(attached, "_sock", attached)
        self._socket.settimeout(None)

    def send(self, line: str) -> None:
        with suppress(OSError):  # The reader learns of a closed connection too, and reports it.
            self._socket.sendall(f"{line}\n".encode())

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Pieces of output, each with its file descriptor, until the connection ends."""
        with suppress(OSError):
            while len(header := self._read(8)) == 8:
                yield header[0], self._read(int.from_bytes(header[4:], "big"))

    def hang_up(self) -> None:
        """Ends the process's input, and wakes whoever reads `frames`."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        if response := getattr(self._attached, "_response", None):
            response.close()
        self._attached.close()
        self._socket.close()

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and (chunk := self._socket.recv(min(size - len(data), 1 << 16))):
            data += chunk
        return bytes(data)


Engine = ContainerEngine  # Its former name.
