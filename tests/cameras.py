"""Cameras on loopback. A frame's grey level is its number."""

import io
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import av
from PIL import Image

RATE = 25


def grey(number, size=(320, 240)):
    return Image.new("RGB", size, (number % 256,) * 3)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def mjpeg_camera(frames, connections=None):
    """It hangs up after `frames`, and refuses after that many `connections`. Yields its URL, and when each began."""
    starts = []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            starts.append(start := time.monotonic())
            if connections and len(starts) > connections:
                self.send_error(503)
                return
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for number in range(frames):
                    grey(number).save(jpeg := io.BytesIO(), "JPEG")
                    self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell())
                    self.wfile.write(jpeg.getvalue() + b"\r\n")
                    time.sleep(max(0, start + (number + 1) / RATE - time.monotonic()))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/video", starts
        server.shutdown()


@contextmanager
def rtsp_camera(port):
    """MediaMTX, with H.264 at /live. Yields the time at which each frame was sent."""
    others = "".join(f"{name}: false\n" for name in ("rtmp", "hls", "webrtc", "srt"))
    Path("rtsp.yml").write_text(f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\n{others}paths:\n  live:\n")
    sent, stopped = [], threading.Event()

    def publish():
        with av.open(f"rtsp://127.0.0.1:{port}/live", "w", "rtsp", {"rtsp_transport": "tcp"}) as output:
            stream = output.add_stream("h264", RATE, options={"preset": "ultrafast", "tune": "zerolatency", "g": "10"})
            stream.codec_context.width, stream.codec_context.height = grey(0).size
            for number in count():
                sent.append(time.monotonic())
                output.mux(stream.encode(av.VideoFrame.from_image(grey(number))))
                if stopped.wait(1 / RATE):
                    return

    with subprocess.Popen(["mediamtx", "rtsp.yml"], stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout if "[RTSP]" in line)
            (publisher := threading.Thread(target=publish)).start()
            next(line for line in server.stdout if "is publishing" in line)
            yield sent
        finally:
            stopped.set()
            publisher.join()
            server.kill()
