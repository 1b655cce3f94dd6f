"""Has the fork server, or a process that has stayed, run the stage in the working folder, and ends likewise.

    python -I -S client.py SOCKET_NAME

Its connection to the fork server is a lifeline: however this process dies, the fork is killed.
"""

import json
import os
import signal
import socket
import struct
import sys

SERVER_LOST = 75


def run_stage(name: str) -> int:
    """The stage's exit status, or minus its signal."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(f"\0{name}")
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    if struct.unpack("iII", credentials)[1] != os.geteuid():
        raise ConnectionError("its socket belongs to another user")
    socket.send_fds(connection, [b"."], [1, 2])
    connection.sendall(json.dumps({"cwd": os.getcwd(), "env": dict(os.environ)}).encode() + b"\n")  # noqa: PTH109
    # Asked to stop, we still wait for the status: only then is the stage's GPU memory free.
    signal.signal(signal.SIGTERM, lambda *_: connection.shutdown(socket.SHUT_WR))
    if not (status := connection.makefile("rb").readline()):
        raise ConnectionError("it ended before the stage did")
    return os.waitstatus_to_exitcode(int(status))


if __name__ == "__main__":
    try:
        code = run_stage(sys.argv[1])
    except ConnectionError:  # The launcher finds out how the other end has gone.
        code = SERVER_LOST
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would overwrite the one worth having.
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)
