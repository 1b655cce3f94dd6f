"""Imports torch and the model libraries once, and forks a process for each client.

    python -m mlconform.workloads.forkserver SOCKET_NAME [PROCESSES FOLDER...]

A client sends its output descriptors, environment and working folder. The fork supervises the stage, with the
client's connection as its lifeline, and sends back the wait status. The server never touches CUDA, which does
not survive a fork.

While no client waits, it works ahead on the builds whose requests lie in the folders, so many at a time.
"""

import ctypes
import gc
import os
import select
import socket
import sys
import traceback
import warnings
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from mlconform.execution import supervisor
from mlconform.locks import FileLock
from mlconform.workloads import contract, orders

_POLL_SECONDS = 0.05
# Where these are installed, transformers spends a sixth of its import on them, for features we never use.
_UNUSED_LIBRARIES = ("sklearn", "scipy")


def serve(name: str, processes: int = 0, folders: Sequence[Path] = ()) -> NoReturn:
    listener = orders.listen(name)
    # The other threads belong to libraries that handle a fork, such as the allocator that pyarrow brings.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
    sys.modules.update(dict.fromkeys(_UNUSED_LIBRARIES))  # type: ignore[arg-type]
    print(contract.SERVER_READY, flush=True)
    if processes:
        _preload_ahead(None)
    waiting, exporting = deque(folders), set[int]()
    while True:
        has_room = len(exporting) < processes
        if select.select([listener], [], [], (0 if has_room else _POLL_SECONDS) if waiting else None)[0]:
            with listener.accept()[0] as connection, suppress(ConnectionError):  # The client has gone.
                if orders.is_ours(connection):
                    _start_stage(listener, connection)
        elif has_room and (exporter := _start_ahead(listener, waiting.popleft())):
            exporting.add(exporter)
        with suppress(ChildProcessError):
            while ended := os.waitpid(-1, os.WNOHANG)[0]:
                exporting.discard(ended)


def _start_stage(listener: socket.socket, connection: socket.socket) -> None:
    # What an import prints, or dies of, belongs in the log of the stage that waits for it.
    with orders.receiving(connection) as order:
        preloaded = _preload(Path(order.cwd))
        if os.fork() == 0:
            try:
                listener.close()
                _supervise_stage(connection, order.cwd, order.env, preloaded)
            except ConnectionError:
                pass
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)


def _start_ahead(listener: socket.socket, folder: Path) -> int | None:
    """The process that does it, unless the build has begun without it."""
    lock = FileLock(folder / contract.AHEAD_LOCK)
    try:
        if not (lock.try_acquire() and _preload_ahead(folder)):
            return None
        if (child := os.fork()) == 0:
            try:
                listener.close()
                from mlconform.workloads.stage import export_ahead

                with orders.writing_to([os.open(os.devnull, os.O_WRONLY) for _ in range(2)]):
                    export_ahead(folder)
            finally:
                os._exit(0)
        return child
    except OSError:
        return None
    finally:
        lock.release()  # A fork keeps it for as long as it lives.


def _preload_ahead(folder: Path | None) -> bool:
    """By these lines, the launcher tells whether a crash or a hang was of a stage's own making."""
    print("Importing ahead of need", flush=True)
    preloaded = _preload(folder)
    print(f"\n{contract.SERVER_READY}", flush=True)
    return preloaded


def _preload(folder: Path | None) -> bool:
    gc.disable()  # Imports make millions of objects and no garbage.
    try:
        from mlconform.workloads import stage

        if folder:
            stage.preload(stage.read_request(folder))
    except Exception:
        return False  # A new interpreter will meet the same error, with no half-imported module in the way.
    finally:
        gc.freeze()  # Or the first collection in each fork would walk, and so copy, them all.
        gc.enable()
    return True


def _supervise_stage(connection: socket.socket, cwd: str, env: dict[str, str], preloaded: bool) -> None:
    supervisor.adopt_orphans()
    if (child := os.fork()) == 0:
        connection.close()
        os.setpgid(0, 0)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        _become_stage(preloaded)
    connection.sendall(b"%d\n" % supervisor.supervise(child, connection.fileno()))


def _become_stage(preloaded: bool) -> NoReturn:
    if preloaded and (not os.environ.get("CUDA_VISIBLE_DEVICES") or _cuda_starts()):
        from mlconform.workloads.stage import run_and_exit

        run_and_exit()
    print("Starting a new interpreter for this stage", flush=True)
    os.execv(sys.executable, [sys.executable, "-m", "mlconform.workloads"])


def _cuda_starts() -> bool:
    """False if the driver is at fault, but also if some library started CUDA while it was being imported."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 0, [Path(name) for name in sys.argv[3:]])
