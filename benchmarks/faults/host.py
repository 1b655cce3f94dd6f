"""`host.py PORT BEHAVIOUR [CERTIFICATE]` serves the working folder on loopback, well or badly.

A behaviour is `files`, `cut`, `stall`, `reset`, `login`, `flaky`, or a status such as `503` or
`403:GatedRepo`, whose second part is the error code of a model hub.
"""

import socket
import ssl
import struct
import sys
import time
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LOGIN_PAGE = b"<!DOCTYPE html>\n<html><head><title>Sign in</title></head><body>Sign in</body></html>\n"


class Handler(SimpleHTTPRequestHandler):
    behaviour = "files"
    requests = 0

    def respond(self) -> None:
        Handler.requests += 1
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind, _, code = self.behaviour.partition(":")
        if kind == "flaky":
            kind = "503" if self.requests <= 2 else "files"
        if kind.isdigit():
            headers = {"X-Error-Code": code, "WWW-Authenticate": 'Basic realm="mirror"', "Retry-After": "0"}
            self.reply(int(kind), HTTPStatus(int(kind)).phrase.encode(), headers)
        elif kind == "stall":
            time.sleep(600)
        elif kind == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
        elif kind == "login":
            self.reply(200, LOGIN_PAGE, {"Content-Type": "text/html"})
        elif kind == "cut":
            self.reply(200, Path(self.translate_path(self.path)).read_bytes(), {}, share=0.5)
        elif self.command == "HEAD":
            super().do_HEAD()
        else:
            super().do_GET()

    do_GET = do_HEAD = do_POST = do_CONNECT = respond  # noqa: N815

    def reply(self, status: int, body: bytes, headers: dict[str, str], share: float = 1) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            if value:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: int(len(body) * share)])


def main(port: str, behaviour: str, certificate: str = "") -> None:
    Handler.behaviour = behaviour
    server = ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
