import json
from argparse import Namespace
from contextlib import closing

from darknet_py.classifier import Classifier
from darknet_py.cli.operands import Job, runtime


def run(args: Namespace) -> int:
    job = Job(args)
    classifier = Classifier(job.model, **runtime(args, job.pictures))
    with closing(classifier.stream(job.sources, args.top, on_error=job.report)) as results:
        for best in results:
            ranking = best.to_dict()
            rows = (f"  {row['confidence']:6.1%}  {row['name']}" for row in ranking["classes"])
            print(json.dumps(ranking) if args.json else "\n".join([f"{best.source}:", *rows]), flush=True)
    return job.status
