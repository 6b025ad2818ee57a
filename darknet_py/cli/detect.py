import json
from argparse import Namespace
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from darknet_py.cli.operands import Job, runtime
from darknet_py.cli.progress import progress_bar, say
from darknet_py.cli.signals import uninterrupted
from darknet_py.detector import Detector
from darknet_py.outputs.folder import Outputs, Wanted
from darknet_py.outputs.labels import LabelExistsError
from darknet_py.results import Detections
from darknet_py.support.errors import DarknetError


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
        overwrite=args.overwrite,
        dataset=args.dataset,
        dataset_format=args.format or "yolo",
    )
    with Outputs(wanted, job.files) as outputs, closing(_results(job, args, wanted)) as results:
        for found in progress_bar(results, job.count):
            with uninterrupted():
                say(json.dumps(found.to_dict()) if args.json else _listing(found))
                try:
                    if (saved := outputs.write(found)) and not args.json:
                        say(f"  saved {saved}")
                except LabelExistsError as error:
                    job.report(error)
    return job.status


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
        keep_pictures=wanted.pictures or wanted.crops or bool(wanted.dataset),
        on_error=job.report,
    )


def _listing(found: Detections) -> str:
    width = max((len(row.name) for row in found), default=0)
    where = f"{found.source}, frame {found.frame.number}" if found.frame else found.source
    lines = [f"{where}: {len(found) or 'no'} {'detection' if len(found) == 1 else 'detections'}"]
    for row in found:
        x1, y1, x2, y2 = map(round, row.xyxy)
        lines.append(f"  {row.name:<{width}}  {row.confidence:4.0%}  ({x1}, {y1}) to ({x2}, {y2})")
    return "\n".join(lines)
