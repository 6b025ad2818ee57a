import tempfile
from argparse import Namespace
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from darknet_py import benchmark
from darknet_py.cli.operands import at_most_model
from darknet_py.detector import Detector
from darknet_py.engines import Settings, start_engine
from darknet_py.engines.cpu import TunedEngine
from darknet_py.graph.ops import describe
from darknet_py.model import Model
from darknet_py.model.exported import ExportedModel, open_runnable
from darknet_py.model.summary import flops
from darknet_py.pictures.resize import Size
from darknet_py.support.cores import allowed_cores
from darknet_py.support.errors import DarknetError
from darknet_py.weights.file import write_weights


def run(args: Namespace) -> int:
    if args.rounds < 1:
        raise DarknetError(f"rounds must be 1 or more, not {args.rounds}")
    model = open_runnable(*at_most_model(args.operands), dialect=args.dialect)
    if model.weights_path is None:
        model = benchmark.with_random_biases(model)
    network, threads = model.network, allowed_cores() if args.threads is None else args.threads
    size = args.size or network.size
    settings = Settings(device="cpu", precision=args.precision, threads=threads)
    detector = Detector(model, size=size, **asdict(settings)) if network.heads else None
    engine = detector.engine if detector else start_engine(model, size, settings)

    if isinstance(engine, TunedEngine):
        _show_profile(model, engine, size)
    weights = "its weights" if model.weights_path else "random weights"
    print(f"{network.cfg.path} at {size[0]}x{size[1]} with {weights}")
    print(f"{threads} threads; engine {engine.name}; precision {args.precision}")
    is_export = isinstance(model, ExportedModel)  # The peers would need its cfg.
    if not (isinstance(model, ExportedModel) and model.built_in):
        jobs = benchmark.forward_jobs(
            model, {benchmark.OURS: engine}, size, threads, peers=() if is_export else benchmark.PEERS
        )
        _show("Forward pass", benchmark.race(jobs, args.rounds))
    if detector:
        picture = np.random.default_rng(0).integers(0, 256, (576, 768, network.input.channels), np.uint8)
        if isinstance(model, ExportedModel):
            jobs = {benchmark.OURS: partial(detector, picture, *model.built_in or ())}
        else:
            with tempfile.TemporaryDirectory() as folder:
                write_weights(path := Path(folder, "peer.weights"), model.header, network.stored, model.arrays)
                jobs = benchmark.detection_jobs(detector, path, picture, threads)
        _show("768x576 array to detections", benchmark.race(jobs, args.rounds))
    return 0


def _show(work: str, seconds: dict[str, float]) -> None:
    print(f"\n{work}")
    for name, time in seconds.items():
        ratio = "" if name == benchmark.OURS else f"{time / seconds[benchmark.OURS]:8.2f}x our time"
        print(f"  {name:<16}{1000 * time:10.2f} ms{ratio}")


def _show_profile(model: Model, engine: TunedEngine, size: Size) -> None:
    shapes = model.network.shapes(size)
    x = np.random.default_rng(0).random(shapes[model.network.input], np.float32)
    runs = [engine.profile(x) for _ in range(9)]
    seconds, methods = defaultdict[int, float](float), defaultdict[int, dict[str, None]](dict)
    for (index, method, _), *others in zip(*runs, strict=True):
        seconds[index] += float(np.median([time for *_, time in others]))
        methods[index][method] = None
    print(f"{'layer':>5}  {'kind':<16}{'method':<20}{'output':>14}{'ms':>9}{'share':>7}{'GFLOP/s':>9}")
    for index, time in sorted(seconds.items()):
        layer = model.network.layers[index]
        work = sum(flops(value, shapes) for value in layer.values)
        print(
            f"{index:>5}  {layer.kind:<16}{', '.join(methods[index]):<20}{describe(shapes[layer.output]):>14}"
            f"{1000 * time:9.3f}{time / sum(seconds.values()):7.1%}" + (f"{work / time / 1e9:9.0f}" if work else "")
        )
    print("GFLOP/s counts the direct method's operations. A layer that is not listed is fused, or moves no values.\n")
