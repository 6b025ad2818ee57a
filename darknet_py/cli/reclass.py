from argparse import Namespace
from dataclasses import replace

from darknet_py.cli.export import show
from darknet_py.cli.operands import model_alone
from darknet_py.export import ExportOptions
from darknet_py.export.checked import export
from darknet_py.model.names import known_names
from darknet_py.model.surgery import with_classes


def run(args: Namespace) -> int:
    model = model_alone(args)
    old = replace(model, names=known_names(model, args.names))
    new = with_classes(old, args.classes)
    show(export(new, args.output, ExportOptions(names=args.classes)))
    names = new.names or ()
    kept = sum(name in (old.names or ()) for name in names)
    summary = f"{kept} of {len(names)} classes keep their weights"
    print(summary if kept == len(names) else f"{summary}; the others need training")
    return 0
