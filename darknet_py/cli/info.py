import json
from argparse import Namespace
from typing import Any

from darknet_py.cli import report
from darknet_py.cli.operands import at_most_model
from darknet_py.graph.ops import describe
from darknet_py.model import open_model
from darknet_py.model.summary import summarise
from darknet_py.support.errors import WeightsError
from darknet_py.weights.checkpoint import is_checkpoint


def run(args: Namespace) -> int:
    cfg, weights = at_most_model(args.operands)
    problem = None
    try:
        model = open_model(cfg, weights, dialect=args.dialect)
        for key in model.arrays if weights else ():
            model.arrays[key]  # Reading checks the values.
    except WeightsError as error:
        model, problem = open_model(cfg, dialect=args.dialect), error
    facts = summarise(model.network, model.header)
    facts["dialect_reason"] = model.dialect_reason
    if weights:
        facts["weights"] = {"path": str(weights), "fits": problem is None}
        if problem is None:
            facts["weights"] |= {"version": ".".join(map(str, model.header.version)), "seen": model.header.seen}
    print(json.dumps(facts) if args.json else _table(facts))
    return report(problem) if problem else 0


def _table(facts: dict[str, Any]) -> str:
    lines = [f"{'layer':>5}  {'kind':<16}{'':<30}{'output':>16}{'parameters':>13}{'GFLOPs':>9}"]
    for layer in facts["layers"]:
        shape = f"{layer['shape'][0]} boxes" if len(layer["shape"]) == 2 else describe((1, *layer["shape"]))
        costs = f"{layer['parameters']:>13,}{layer['gflops']:>9.3f}" if layer["parameters"] or layer["gflops"] else ""
        lines.append(f"{layer['index']:>5}  {layer['kind']:<16}{layer['details']:<30}{shape:>16}{costs}")
    lines += [
        "",
        f"input       {facts['width']}x{facts['height']}x{facts['channels']}, resized by {facts['resize']}",
        f"dialect     {facts['dialect']}, because {facts['dialect_reason']}",
        f"classes     {facts['classes']:,}",
        f"parameters  {facts['parameters']:,}",
        f"GFLOPs      {facts['gflops']:.3f}",
        f"weights     {facts['weights_bytes']:,} bytes expected",
    ]
    if weights := facts.get("weights"):
        verdict = "does not fit"
        if weights["fits"] and is_checkpoint(weights["path"]):
            verdict = "fits"
        elif weights["fits"]:
            verdict = f"fits (version {weights['version']}, trained on {weights['seen']:,} images)"
        lines.append(f"            {weights['path']} {verdict}")
    return "\n".join(lines)
