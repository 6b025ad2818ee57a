import json
from argparse import Namespace

from darknet_py.classifier import Classifier
from darknet_py.cli.operands import Job, runtime
from darknet_py.errors import ImageError
from darknet_py.sources import Video, expand


def run(args: Namespace) -> int:
    job = Job(args)
    classifier = Classifier(job.model, **runtime(args, job.pictures))
    for source in expand(job.sources):
        try:
            if isinstance(source, Video):
                raise ImageError(f"{source.address}: classify takes pictures, not video")
            ranking = classifier(source, args.top).to_dict()
        except ImageError as error:
            job.report(error)
            continue
        lines = [f"{ranking['source']}:", *(f"  {row['confidence']:6.1%}  {row['name']}" for row in ranking["classes"])]
        print(json.dumps(ranking) if args.json else "\n".join(lines), flush=True)
    return job.status
