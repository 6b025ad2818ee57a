import json
from argparse import Namespace

from darknet_py.cli import report
from darknet_py.cli.operands import model_and_sources, runtime
from darknet_py.detector import Detector
from darknet_py.errors import ImageError
from darknet_py.outputs import PictureFolder
from darknet_py.results import Detections


def run(args: Namespace) -> int:
    model, sources = model_and_sources(args)
    detector = Detector(model, letterbox=args.letterbox, **runtime(args, len(sources)))
    folder = PictureFolder(args.output, inputs=sources)
    status = 0
    for source in sources:
        try:
            found = detector(source, args.threshold, args.nms)
        except ImageError as error:
            status = report(error)
            continue
        print(json.dumps(found.to_dict()) if args.json else _listing(found))
        if not args.no_save:
            saved = folder.save(found)
            if not args.json:
                print(f"  saved {saved}")
    return status


def _listing(found: Detections) -> str:
    width = max((len(row.name) for row in found), default=0)
    lines = [f"{found.source}: {len(found) or 'no'} detection{'s' * (len(found) != 1)}"]
    for row in found:
        x1, y1, x2, y2 = map(round, row.xyxy)
        lines.append(f"  {row.name:<{width}}  {row.confidence:4.0%}  ({x1}, {y1}) to ({x2}, {y2})")
    return "\n".join(lines)
