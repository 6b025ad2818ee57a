"""Darknet's `detector` commands."""

import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from pathlib import Path

from darknet_py.cli import report
from darknet_py.cli.darknet_operands import action_of, data_and_model, given_or_typed
from darknet_py.cli.progress import progress_bar, uninterrupted
from darknet_py.compat import formats, valid
from darknet_py.datasets import read_dataset
from darknet_py.detector import Detector, refuse
from darknet_py.drawing import draw
from darknet_py.engines import engine_for_job
from darknet_py.errors import ImageError
from darknet_py.evaluate import evaluate
from darknet_py.files import refuse_overwriting
from darknet_py.labels import darknet_label_path
from darknet_py.outputs import LabelExistsError, json_array, save_picture, saving_video, write_labels
from darknet_py.results import Detections
from darknet_py.sources import listed_in


def run(args: Namespace) -> int:
    return {"test": _test, "map": _map, "valid": _valid, "demo": _demo}[action_of(args)](args)


def _test(args: Namespace) -> int:
    _, model, source = data_and_model(args)
    detector = Detector(model, letterbox=args.letter_box or None, engine=engine_for_job("auto", 1 if source else None))
    status, picture = 0, Path("predictions.jpg")
    with ExitStack() as files:
        record = _recorder(files, args.out, args.operands)
        for path in given_or_typed(source):
            start = time.perf_counter()
            try:
                found = formats.shown(detector(path, args.thresh))
                print(
                    formats.head_lines(model.network) + formats.predicted_line(path, time.perf_counter() - start),
                    end="",
                )
                print(formats.test_lines(found, args.ext_output), end="")
                record(found)
                if args.save_labels:
                    write_labels(
                        formats.label_lines(found), darknet_label_path(Path(path)), args.overwrite, "-overwrite"
                    )
                refuse_overwriting([picture], [path])
                save_picture(found.draw(), picture)
            except (ImageError, LabelExistsError) as error:
                status = report(error)
    return status


def _map(args: Namespace) -> int:
    data, model, _ = data_and_model(args)
    detector = Detector(model)
    dataset = read_dataset(data, detector.names)
    progress = partial(progress_bar, total=len(dataset.samples))
    evaluation = evaluate(
        detector, dataset, iou=args.iou_thresh, threshold=args.thresh, nms=1, points=args.points, progress=progress
    )
    print(formats.map_lines(evaluation, model.network.heads[-1].distance_power), end="")
    return 0


def _valid(args: Namespace) -> int:
    data, model, _ = data_and_model(args)
    pictures = listed_in(data.file("valid"))
    results = Detector(model).stream(pictures, valid.THRESHOLD, valid.NMS, on_error=refuse)
    valid.write_results(progress_bar(results, len(pictures)), data, args.out)
    return 0


def _demo(args: Namespace) -> int:
    _, model, source = data_and_model(args)
    refuse_overwriting(filter(None, [args.out_filename]), args.operands)
    detector = Detector(model, letterbox=args.letter_box or None)
    results = detector.stream(args.c if source is None else source, args.thresh, keep_pictures=True)
    files, video, start = ExitStack(), None, time.perf_counter()
    last = start
    with closing(files), closing(results):  # `closing` lets the files finish, whatever ended the loop.
        record = _recorder(files, args.json_file_output, args.operands)
        for number, found in enumerate(map(formats.shown, results), start=1):
            with uninterrupted():
                now = time.perf_counter()
                print(
                    formats.demo_lines(found, args.ext_output, 1 / (now - last), number / (now - start)),
                    end="",
                    flush=True,
                )
                record(found)
                if args.out_filename or args.prefix:
                    image = draw(found.picture(), found[:0] if args.dontdraw_bbox else found, enlarge=False)
                if args.out_filename and found.frame:
                    video = video or files.enter_context(saving_video(Path(args.out_filename), found))
                    video.write(image)
                if args.prefix:
                    save_picture(image, Path(f"{args.prefix}_{number:08}.jpg"))
            last = now
            if 0 < args.time_limit_sec < now - start:
                break
    return 0


def _recorder(files: ExitStack, path: str | None, inputs: list[str]) -> Callable[[Detections], None]:
    """Adds each frame to Darknet's JSON file, if one is wanted."""
    if path is None:
        return lambda found: None
    refuse_overwriting([path], inputs)
    append, numbers = files.enter_context(json_array(Path(path), separator=", \n")), count(1)
    return lambda found: append(formats.json_frame(found, next(numbers)))
