from argparse import Namespace
from dataclasses import fields

from darknet_py.cli.operands import model_alone
from darknet_py.export import ExportOptions, Report
from darknet_py.export.checked import export


def run(args: Namespace) -> int:
    options = ExportOptions(**{field.name: getattr(args, field.name) for field in fields(ExportOptions)})
    show(export(model_alone(args), args.output, options))
    if options.precision != "fp32" and options.calibration is None:
        print("to learn what this precision does to the results, add --calibration with a folder of typical pictures")
    return 0


def show(report: Report) -> None:
    for path in report.files:
        print(f"wrote {path} ({path.stat().st_size:,} bytes)")
    print(report.summary or f"largest difference from the ModuleList: {report.difference:.1e}")
