import json
import sys
from argparse import Namespace
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from darknet_py.cli.operands import Job, runtime
from darknet_py.cli.progress import VideoSummary, progress_bar, say
from darknet_py.cli.signals import uninterrupted
from darknet_py.detector import Detector
from darknet_py.outputs.folder import Outputs, Wanted
from darknet_py.outputs.labels import LabelExistsError
from darknet_py.results import Detections
from darknet_py.support.defaults import LOOPBACK
from darknet_py.support.errors import DarknetError

if TYPE_CHECKING:
    from darknet_py.outputs.serving import PictureServer


def run(args: Namespace) -> int:
    job = Job(args)
    if args.format and not args.dataset:
        raise DarknetError("--format is that of --dataset DIR")
    wanted = Wanted(
        Path(args.output or "predictions"),
        pictures=not args.no_save and bool(args.output or not args.dataset),
        labels=args.labels,
        crops=args.crops,
        coco=args.coco,
        csv=args.csv,
        overwrite=args.overwrite,
        dataset=args.dataset,
        dataset_format=args.format or "yolo",
    )
    lists_frames = args.json or not sys.stdout.isatty()
    with ExitStack() as stack:
        summary = stack.enter_context(closing(VideoSummary()))
        outputs = stack.enter_context(Outputs(wanted, job.files))
        viewers = stack.enter_context(closing(_viewers(args.listen))) if args.show or args.listen else None
        results = stack.enter_context(closing(_results(job, args, wanted)))
        for found in stack.enter_context(closing(progress_bar(results, job.count, args.every))):
            with uninterrupted():
                if lists_frames or not found.frame:
                    say(json.dumps(found.to_dict()) if args.json else _listing(found))
                summary.add(found)
                if viewers:
                    viewers.publish(found.draw)
                try:
                    if (saved := outputs.write(found)) and not args.json:
                        say(f"  saved {saved}" if lists_frames or not found.frame else f"saving {saved}")
                except LabelExistsError as error:
                    job.report(error)
    return job.status


def _viewers(listen: tuple[str, int] | None) -> "PictureServer":
    from darknet_py.outputs.serving import PictureServer

    server = PictureServer(*listen or (LOOPBACK, 0), has_page=True)
    print(f"watch it at {server.url}", file=sys.stderr, flush=True)
    return server


def _results(job: Job, args: Namespace, wanted: Wanted) -> Generator[Detections, None, None]:
    detector = Detector(job.model, letterbox=args.letterbox, **runtime(args, None if args.tile else job.pictures))
    return detector.stream(
        job.sources,
        args.threshold,
        args.nms,
        classes=args.classes and ([args.classes] if args.classes in detector.names else args.classes.split(",")),
        tile=args.tile,
        overlap=args.overlap,
        agnostic=args.agnostic,
        bgr=args.bgr,
        every=args.every,
        track=args.track,
        all_frames=args.all_frames,
        reconnect=args.reconnect,
        keep_pictures=wanted.pictures or wanted.crops or bool(wanted.dataset or args.show or args.listen),
        on_error=job.report,
    )


def _listing(found: Detections) -> str:
    width = max((len(row.name) for row in found), default=0)
    where = f"{found.source}, frame {found.frame.number}" if found.frame else found.source
    lines = [f"{where}: {len(found) or 'no'} {'detection' if len(found) == 1 else 'detections'}"]
    for number, row in enumerate(found):
        x1, y1, x2, y2 = map(round, row.xyxy)
        track = "" if found.tracker_id is None else f"  #{found.tracker_id[number]}"
        lines.append(f"  {row.name:<{width}}  {row.confidence:4.0%}  ({x1}, {y1}) to ({x2}, {y2}){track}")
    return "\n".join(lines)
