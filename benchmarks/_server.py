"""A folder served over HTTP on the loopback interface, as an object store would serve it."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


class Server(ThreadingHTTPServer):
    """`fault` is given each request's method and path. It may answer with a status, or "cut" to drop half the body."""

    request_queue_size = 256

    def __init__(self, folder: Any, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=os.fspath(folder)))
        self.url, self.delay, self.sends_ranges = f"http://127.0.0.1:{self.server_port}", delay, True
        self.fault: Callable[[str, str], int | str | None] = lambda method, path: None
        self.requests: list[tuple[str, str, Any]] = []

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients hang up on what they no longer need."""


class _Handler(SimpleHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Server

    def log_message(self, format: str, *arguments: Any) -> None:
        pass

    def do_GET(self) -> None:
        server, path = self.server, self.translate_path(self.path)
        server.requests.append((self.command, self.path, self.headers))
        time.sleep(server.delay)
        if isinstance(fault := server.fault(self.command, self.path), int):
            self.send_error(fault)
        elif os.path.isfile(path):
            self._send_file(path, is_cut=fault == "cut")
        else:
            getattr(super(), f"do_{self.command}")()

    do_HEAD = do_GET

    def _send_file(self, path: str, is_cut: bool) -> None:
        size = os.path.getsize(path)
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")) if self.server.sends_ranges else None
        start, end = (int(span[1]), min(int(span[2] or size) + 1, size)) if span else (0, size)
        self.send_response(206 if span else 200)
        self.send_header("ETag", f'"{os.stat(path).st_mtime_ns:x}"')
        self.send_header("Content-Length", str(end - start))
        if span:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
        self.end_headers()
        if self.command == "GET" and (count := (end - start) // (1 + is_cut)):
            with open(path, "rb") as file:
                self.connection.sendfile(file, start, count)
        self.close_connection = self.close_connection or is_cut


@contextlib.contextmanager
def serving(folder: Any, delay: float = 0.0) -> Iterator[Server]:
    with Server(folder, delay) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
