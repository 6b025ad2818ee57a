"""Running an exported file in its own runtime."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from darknet_py.engines.base import Engine, State, Survivors, join_batch
from darknet_py.model.exported import ExportedModel
from darknet_py.pictures.resize import Fit
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError
from darknet_py.support.extras import needing

# From the input of one picture to the outputs by name, all with a batch of 1 and with channels first.
Runner = Callable[[Array], dict[str, Array]]


class ExportEngine(Engine):
    """A detector's one raw output has rows of a box in input pixels, and then each class's score."""

    def __init__(self, model: ExportedModel, threads: int) -> None:
        self._path, self._built_in, self._rule = model.network.cfg.path, model.built_in, model.network.resize_rule()
        self.name, self.threads = _RUNTIMES[self._path.suffix.lower()][0], threads
        self._run = open_runner(self._path, threads)

    def forward(self, x: Array, state: State | None = None) -> tuple[list[Array], State]:
        if self._built_in:
            raise DarknetError(f"{self._path} has its NMS built in, so it gives only detections, class by class")
        outputs = (self._run(item[None]) for item in x)
        return join_batch([[self._as_one(each, x.shape[:1:-1])] for each in outputs]), []

    def find_boxes(
        self, pictures: Sequence[Array], fits: Sequence[Fit], threshold: float, nms: float
    ) -> list[Survivors | None]:
        if not self._built_in:
            return super().find_boxes(pictures, fits, threshold, nms)
        if threshold < self._built_in[0] or nms != self._built_in[1] or fits[0].rule != self._rule:
            raise DarknetError(
                "{} has the threshold {:g}, nms {:g} and its resize built in; ".format(self._path, *self._built_in)
                + "for others, export it without --end-to-end"
            )
        return [self._survivors(pixels, threshold) for pixels in pictures]

    def _as_one(self, outputs: dict[str, Array], size: Sequence[int]) -> Array:
        if "boxes" in outputs:
            return scored_rows(outputs, size)
        (output,) = outputs.values()
        return with_scores(output) if self._rule != "crop" else output

    def _survivors(self, pixels: Array, threshold: float) -> Survivors:
        xyxy, scores, class_id = self._run(np.ascontiguousarray(pixels)).values()
        corners, kept = xyxy / np.array(pixels.shape[1::-1] * 2, np.float32), scores > threshold
        boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        return Survivors(boxes[kept], scores[kept], class_id[kept])


def scored_rows(outputs: dict[str, Array], size: Sequence[int]) -> Array:
    """From a mobile file's `boxes` and `scores`."""
    return np.concatenate([outputs["boxes"] * np.array([*size, *size], np.float32), outputs["scores"]], axis=2)


def with_scores(rows: Array) -> Array:
    """The same from `model(x)`."""
    return np.concatenate([rows[..., :4], rows[..., 5:] * rows[..., 4:5]], axis=2)


def open_runner(path: Path, threads: int) -> Runner:
    name, start = _RUNTIMES[path.suffix.lower()]
    try:
        return start(path, threads)
    except DarknetError:
        raise
    except Exception as error:  # Each runtime has errors of its own.
        raise DarknetError(f"{name} cannot load {path}: {error}") from error


def _in_onnx_runtime(path: Path, threads: int) -> Runner:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    (source,), names = session.get_inputs(), [output.name for output in session.get_outputs()]
    batch = source.shape[0] if len(source.shape) == 4 and isinstance(source.shape[0], int) else 1

    def run(x: Array) -> dict[str, Array]:
        outputs = session.run(None, {source.name: x if batch == 1 else x.repeat(batch, axis=0)})
        return {name: output if batch == 1 else output[:1] for name, output in zip(names, outputs, strict=True)}

    return run


def _in_litert(path: Path, threads: int) -> Runner:
    with needing("tflite"):
        from ai_edge_litert.interpreter import Interpreter

    # From memory, since a mapped file that is overwritten would kill the process.
    signature = Interpreter(model_content=path.read_bytes(), num_threads=threads).get_signature_runner()
    lock = threading.Lock()

    def run(x: Array) -> dict[str, Array]:
        channels_last = np.ascontiguousarray(np.moveaxis(x, 1, 3))
        with lock:
            outputs = signature(input=channels_last)
        return {name: np.moveaxis(y, 3, 1) if y.ndim == 4 else y for name, y in outputs.items()}

    return run


def _in_ncnn(path: Path, threads: int) -> Runner:
    # Left to itself, ncnn computes in 16 bits where the processor can.
    narrow = "use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage"
    network = load_ncnn(path, num_threads=threads, **dict.fromkeys(narrow, False))

    def run(x: Array) -> dict[str, Array]:
        planes = np.ascontiguousarray(x[0])
        return {name: y[None] for name, y in run_ncnn(network, planes).items()}

    return run


def load_ncnn(path: Path, **options: int) -> Any:
    with needing("ncnn"):
        import ncnn

    network = ncnn.Net()
    for name, value in options.items():
        setattr(network.opt, name, value)
    if network.load_param(str(path)) or network.load_model(str(path.with_suffix(".bin"))):
        raise DarknetError(f"ncnn cannot load {path}; it or {path.with_suffix('.bin')} is missing or damaged")
    return network


def run_ncnn(network: Any, planes: Array) -> dict[str, Array]:
    import ncnn

    with network.create_extractor() as extractor:
        extractor.input("input", ncnn.Mat(planes).clone())  # Layers may work in place.
        results = {name: extractor.extract(name) for name in network.output_names() if name != "input"}
        if any(status for status, _ in results.values()):
            raise DarknetError("ncnn could not run the network")
        return {name: np.array(blob) for name, (_, blob) in results.items()}


_RUNTIMES = {
    ".onnx": ("ONNX Runtime", _in_onnx_runtime),
    ".tflite": ("LiteRT", _in_litert),
    ".param": ("ncnn", _in_ncnn),
}
