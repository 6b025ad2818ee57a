import json
from argparse import Namespace

from darknet_py.classifier import Classifier
from darknet_py.cli import report
from darknet_py.cli.operands import model_and_sources, runtime
from darknet_py.errors import ImageError


def run(args: Namespace) -> int:
    model, sources = model_and_sources(args)
    classifier = Classifier(model, **runtime(args, len(sources)))
    status = 0
    for source in sources:
        try:
            ranking = classifier(source, args.top).to_dict()
        except ImageError as error:
            status = report(error)
            continue
        lines = [f"{source}:", *(f"  {row['confidence']:6.1%}  {row['name']}" for row in ranking["classes"])]
        print(json.dumps(ranking) if args.json else "\n".join(lines))
    return status
