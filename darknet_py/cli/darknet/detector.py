"""Darknet's `detector` commands."""

import sys
import time
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from darknet_py.cli import report
from darknet_py.cli.allocator import keep_freed_memory
from darknet_py.cli.darknet.demo import demo, recorder, serving
from darknet_py.cli.darknet.operands import action_of, data_and_model, given_or_typed, report_idle_flags
from darknet_py.cli.progress import progress_bar
from darknet_py.compat import formats, valid
from darknet_py.compat.recall import recall_lines
from darknet_py.datasets.data_file import DataFile
from darknet_py.datasets.labels import darknet_label_path
from darknet_py.datasets.reading import read_listed, with_classes
from darknet_py.detector import Detector
from darknet_py.engines import engine_for_job
from darknet_py.evaluate import evaluate
from darknet_py.model.names import class_names
from darknet_py.outputs.labels import LabelExistsError, save_labels
from darknet_py.pictures.images import read_image
from darknet_py.pictures.saving import save_picture
from darknet_py.predict.predictor import refuse
from darknet_py.sources import listed_in
from darknet_py.support.errors import DarknetError, ImageError, warn
from darknet_py.support.writing import check_derived, write_text
from darknet_py.train.anchors import find_anchors


def run(args: Namespace) -> int:
    actions = {
        "test": _test,
        "map": _map,
        "valid": _valid,
        "recall": _recall,
        "demo": demo,
        "train": _train,
        "calc_anchors": _anchors,
    }
    report_idle_flags(args)
    return actions[action_of(args)](args)


def _test(args: Namespace) -> int:
    _, model, source = data_and_model(args)
    status, picture = 0, Path("predictions.jpg")
    check_derived([picture], [source])
    with ExitStack() as files:
        record = recorder(files, args.out, args.operands)
        detector = Detector(model, letterbox=args.letter_box or None, engine=engine_for_job(1 if source else None))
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
                check_derived([picture], [path])
                save_picture(found.draw(), picture)
                if args.save_labels:
                    labels = darknet_label_path(Path(path))
                    save_labels(formats.label_lines(found), labels, Path(path), args.overwrite, "-overwrite")
            except (ImageError, LabelExistsError) as error:
                status = report(error)
    return status


def _map(args: Namespace) -> int:
    data, model, _ = data_and_model(args)
    dataset = with_classes(read_listed(data, "valid", "data/train.txt"), class_names(model, None))
    detector = Detector(model, engine=engine_for_job(len(dataset.samples)))
    progress = partial(progress_bar, total=len(dataset.samples))
    evaluation = evaluate(
        detector, dataset, iou=args.iou_thresh, threshold=args.thresh, nms=1, points=args.points, progress=progress
    )
    print(formats.map_lines(evaluation, model.network.heads[-1].distance_power), end="")
    return 0


def _valid(args: Namespace) -> int:
    data, model, _ = data_and_model(args)
    pictures = listed_in(data.file("valid", default="data/train.list"))
    files = valid.ResultFiles(data, args.out, pictures, class_names(model, None))
    detector = Detector(model, engine=engine_for_job(len(pictures)))
    files.write(progress_bar(detector.stream(pictures, valid.THRESHOLD, valid.NMS, on_error=refuse), len(pictures)))
    return 0


def _recall(args: Namespace) -> int:
    data, model, _ = data_and_model(args)
    dataset = read_listed(data, "valid", "data/train.txt")
    for line in recall_lines(Detector(model, engine=engine_for_job(len(dataset.samples))), dataset):
        print(line, file=sys.stderr)
    return 0


def _train(args: Namespace) -> int:
    from darknet_py.outputs.serving import PictureServer
    from darknet_py.train.run_folder import RunFolder
    from darknet_py.train.trainer import Progress, train

    if len(args.operands) not in (3, 4):
        raise DarknetError("expected detector train DATA CFG [WEIGHTS]")
    gpu, *others = (args.gpus or str(args.i or 0)).split(",")
    if others:
        warn("-gpus has no effect beyond its first GPU; for several, use torchrun --nproc-per-node N -m darknet_py")
    data, (cfg, *weights) = DataFile(args.operands[1]), args.operands[2:]
    folder, base = data.output_folder("backup", "backup"), Path(cfg).name.partition(".")[0]
    last = time.perf_counter()

    def report_and_save(now: Progress) -> None:
        nonlocal last
        seconds, last = time.perf_counter() - last, time.perf_counter()
        print(
            f"\n {now.iteration}: {now.loss:f}, {now.average_loss:f} avg loss, {now.rate:f} rate, {seconds:f} seconds, "
            f"{now.images} images, {(now.iterations - now.iteration) * seconds / 3600:f} hours left",
            flush=True,
        )
        if now.score is not None:
            print(f"\n mean_average_precision (mAP@0.50) = {now.score:f} ")
            if viewers:
                viewers.publish(read_image(RunFolder(folder, f"{base}_").chart).copy)
        if now.iteration % max(1, data.count("saveweights", 1000 if now.iterations < 10_000 else 10_000)) == 0:
            now.model.save_weights(folder / f"{base}_{now.iteration}.weights")
        if now.iteration == now.iterations:
            now.model.save_weights(folder / f"{base}_final.weights")

    keep_freed_memory()
    device = "auto" if gpu == "0" else "cpu" if gpu.startswith("-") else f"cuda:{gpu}"
    with ExitStack() as servers:
        viewers = serving(servers, PictureServer, args.listen, args.mjpeg_port)
        settings = {"on_step": report_and_save, "as_darknet": True, "clear": args.clear, "device": device}
        train(cfg, *weights, data=data.path, output=folder, **settings)
    return 0


def _anchors(args: Namespace) -> int:
    if len(args.operands) != 2 or min(args.width, args.height) < 1:
        raise DarknetError("expected detector calc_anchors DATA -num_of_clusters K -width W -height H")
    check_derived(paths := ("counters_per_class.txt", "anchors.txt"))
    dataset = read_listed(DataFile(args.operands[1]), "train", "data/train.list")
    anchors = find_anchors(dataset, args.num_of_clusters or 5, (args.width, args.height))
    counters = f"counters_per_class = {', '.join(map(str, anchors.counts))}"
    pairs = anchors.text(decimals=args.width <= 32)
    for path, text in zip(paths, (counters, pairs), strict=True):
        write_text(path, text)
    print(f"{counters}\n\n avg IoU = {100 * anchors.average_iou:.2f} % \n\nanchors = {pairs}")
    return 0
