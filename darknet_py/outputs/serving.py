"""Sending results to viewers over HTTP while they are made. No viewer can hold up the sender."""

import io
import ipaddress
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

from PIL import Image

from darknet_py.support.files import reporting

T = TypeVar("T")

_MOST_VIEWERS = 32
_PAGE = b"""<!doctype html>
<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>darknet-py</title>
<body style="margin: 0; background: #111">
<img src="stream.mjpg" alt="The stream has ended." style="width: 100vw; height: 100vh; object-fit: contain;
  display: block; color: #ddd; font: 1.5em sans-serif">
"""


class _Server(ThreadingHTTPServer, Generic[T]):
    """Each viewer has a thread, and takes from the last `backlog` items those that it has not had."""

    content_type: str
    backlog: int

    def __init__(self, host: str, port: int) -> None:
        self._items, self._count, self._is_open = deque[T](maxlen=self.backlog), 0, True
        self._changed, self.seats = threading.Condition(), threading.BoundedSemaphore(_MOST_VIEWERS)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with reporting(f"cannot listen on {host}, port {port}"):
            super().__init__((host, port), _Handler)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}/"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own would look up the host's name, which can take seconds.

    def close(self) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify_all()
        self.shutdown()
        self.server_close()

    def chunks(self) -> Iterator[bytes]:
        raise NotImplementedError

    def _publish(self, item: T) -> None:
        with self._changed:
            self._items.append(item)
            self._count += 1
            self._changed.notify_all()

    def _news(self) -> Iterator[T | None]:
        """From the latest item on. None, when nothing has happened for a while."""
        had = max(0, self._count - 1)
        while True:
            with self._changed:
                if self._is_open and had == self._count:
                    self._changed.wait(timeout=2)
                if had == self._count and not self._is_open:
                    return
                items, had = list(self._items)[had - self._count :] if had < self._count else [], self._count
            yield from items
            if not items:
                yield None


class PictureServer(_Server[Callable[[], bytes]]):
    """Motion JPEG, at any path. With `has_page`, the path / is a page that shows it."""

    content_type, backlog = "multipart/x-mixed-replace; boundary=mjpegstream", 1

    def __init__(self, host: str, port: int, has_page: bool = False) -> None:
        self.has_page = has_page
        super().__init__(host, port)

    def publish(self, picture: Callable[[], Image.Image]) -> None:
        """It is drawn and compressed on a viewer's thread, and only if there is one."""

        @cache
        def jpeg() -> bytes:
            picture().convert("RGB").save(file := io.BytesIO(), "JPEG", quality=80)
            return file.getvalue()

        self._publish(jpeg)

    def chunks(self) -> Iterator[bytes]:
        # Browsers show a part only once the next has begun, so in a pause the last is sent again.
        jpeg = None
        for item in self._news():
            if jpeg := item or jpeg:
                content = jpeg()
                yield b"--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (
                    len(content),
                    content,
                )


class JsonServer(_Server[str]):
    """One JSON array that grows, as from Darknet's -json_port."""

    content_type, backlog = "application/json", 256

    def publish(self, text: str) -> None:
        self._publish(text)

    def chunks(self) -> Iterator[bytes]:
        yield b"[\n"
        for number, text in enumerate(filter(None, self._news())):
            yield b", \n" * (number > 0) + text.encode()
        yield b"\n]"


class _Handler(BaseHTTPRequestHandler):
    server: _Server[Any]
    timeout = 10

    def handle(self) -> None:
        with suppress(OSError):  # The viewer has gone, or has stopped reading.
            super().handle()

    def do_GET(self) -> None:
        if _is_loopback(self.server.socket.getsockname()[0]) and not self._names_this_machine():
            # A web page can point its own name at 127.0.0.1, and would then be allowed to watch the camera.
            self.send_error(HTTPStatus.FORBIDDEN, "Open it as localhost or 127.0.0.1")
        elif isinstance(self.server, PictureServer) and self.server.has_page and self.path == "/":
            self._send("text/html", iter([_PAGE]))
        elif self.path == "/favicon.ico":
            self.send_error(HTTPStatus.NOT_FOUND)
        elif self.server.seats.acquire(blocking=False):
            try:
                self._send(self.server.content_type, self.server.chunks())
            finally:
                self.server.seats.release()
        else:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, "Too many viewers")

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send(self, content_type: str, chunks: Iterator[bytes]) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(chunk)

    def _names_this_machine(self) -> bool:
        with suppress(ValueError):
            return _is_loopback(urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname or "")
        return False


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
