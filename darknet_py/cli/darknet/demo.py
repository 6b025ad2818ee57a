"""Darknet's `detector demo`."""

import glob
import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import Any

from darknet_py.cli.darknet.operands import data_and_model
from darknet_py.cli.progress import VideoSummary
from darknet_py.cli.signals import uninterrupted
from darknet_py.compat import formats
from darknet_py.detector import Detector
from darknet_py.outputs.growing import json_array
from darknet_py.pictures.drawing import draw
from darknet_py.pictures.saving import save_picture
from darknet_py.results import Detections
from darknet_py.support.errors import DarknetError
from darknet_py.support.writing import DARKNET_JSON, VIDEO, check_derived, check_named, remove_ours


def demo(args: Namespace) -> int:
    from darknet_py.outputs.serving import JsonServer, PictureServer
    from darknet_py.outputs.video import saving_video

    _, model, source = data_and_model(args)
    is_live = source is None or not os.path.exists(source)
    recording = args.out_filename and _recording_path(Path(args.out_filename), args.operands, is_live)
    earlier_frames = _numbered_pictures(args.prefix) if args.prefix else {}
    first_frame = max(earlier_frames, default=0) if is_live else 0
    if not is_live:
        check_derived(earlier_frames.values(), args.operands)
    detector = Detector(model, letterbox=args.letter_box or None)
    results = detector.stream(args.c if source is None else source, args.thresh, keep_pictures=True)
    files, video, start = ExitStack(), None, time.perf_counter()
    last = start
    with closing(files), closing(results):  # `closing` lets the files finish, whatever ended the loop.
        record = recorder(files, args.json_file_output, args.operands)
        viewers = serving(files, PictureServer, args.listen, args.mjpeg_port)
        readers = serving(files, JsonServer, args.listen, args.json_port)
        summary = files.enter_context(closing(VideoSummary()))
        for number, found in enumerate(map(formats.shown, results), start=1):
            with uninterrupted():
                now = time.perf_counter()
                print(
                    formats.demo_lines(found, args.ext_output, 1 / (now - last), number / (now - start)),
                    end="",
                    flush=True,
                )
                record(found)
                summary.add(found)
                shown = found[:0] if args.dontdraw_bbox else found
                if readers:
                    readers.publish(formats.json_frame(found, number))
                if viewers:
                    viewers.publish(shown.draw)
                if recording and found.frame:
                    video = video or files.enter_context(saving_video(recording, found))
                    video.write(shown)
                if args.prefix:
                    remove_ours(earlier_frames.values() if number == 1 and not is_live else ())
                    image = draw(found.picture(), shown, enlarge=False)
                    save_picture(image, Path(f"{args.prefix}_{first_frame + number:08}.jpg"))
            last = now
            if 0 < args.time_limit_sec < now - start:
                break
    return 0


def _recording_path(path: Path, inputs: list[str], is_live: bool) -> Path:
    """What a camera showed cannot be had again, so its recording gets a number in place of replacing one."""
    check_named(path, VIDEO, inputs)
    if not (is_live and path.is_file() and path.stat().st_size):
        return path
    free = next(other for number in count(2) if not (other := path.with_stem(f"{path.stem}-{number}")).exists())
    print(f"{path} is kept; recording to {free}", file=sys.stderr)
    return free


def _numbered_pictures(prefix: str) -> dict[int, Path]:
    return {int(name[-12:-4]): Path(name) for name in glob.glob(f"{glob.escape(prefix)}_{'[0-9]' * 8}.jpg")}


def recorder(files: ExitStack, path: str | None, inputs: list[str]) -> Callable[[Detections], None]:
    """Adds each frame to Darknet's JSON file, if one is wanted."""
    if path is None:
        return lambda found: None
    check_named(path, DARKNET_JSON, inputs)
    append, numbers = files.enter_context(json_array(Path(path), separator=", \n")), count(1)
    return lambda found: append(formats.json_frame(found, next(numbers)))


def serving(servers: ExitStack, kind: Callable[[str, int], Any], host: str, port: int) -> Any:
    """A server of that kind; or None, since in Darknet a port below 1 means none."""
    if port < 1:
        return None
    if port >= 1 << 16:
        raise DarknetError(f"a port is a number up to 65535, not {port}")
    server = servers.enter_context(closing(kind(host, port)))
    print(f"serving {server.url}", file=sys.stderr, flush=True)
    return server
