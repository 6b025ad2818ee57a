"""Darknet's `classifier predict`."""

import time
from argparse import Namespace

from darknet_py.classifier import Classifier
from darknet_py.cli import report
from darknet_py.cli.darknet.operands import data_and_model, given_or_typed, report_idle_flags
from darknet_py.compat.formats import predicted_line
from darknet_py.engines import engine_for_job
from darknet_py.support.errors import ImageError


def run(args: Namespace) -> int:
    report_idle_flags(args)
    data, model, source = data_and_model(args)
    classifier, status = Classifier(model, engine=engine_for_job(1 if source else None)), 0
    for path in given_or_typed(source):
        start = time.perf_counter()
        try:
            best = classifier(path, args.t or data.count("top", 1))
        except ImageError as error:
            status = report(error)
            continue
        print(*classifier.size)
        print(predicted_line(path, time.perf_counter() - start), end="")
        for row in best.to_dict()["classes"]:
            print(f"{row['name']}: {row['confidence']:f}")
    return status
