"""The functions of AlexeyAB's darknet.py: `from darknet_py import darknet` takes the place of `import darknet`."""

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from darknet_py.datasets.classes import read_names
from darknet_py.datasets.data_file import DataFile
from darknet_py.engines import Settings
from darknet_py.engines.base import State
from darknet_py.model.names import fit_names
from darknet_py.pictures import drawing
from darknet_py.pictures.boxes import area, corners, intersection, suppress
from darknet_py.pictures.images import read_pixels, to_image
from darknet_py.pictures.resize import Fit, Rule, resize
from darknet_py.predict.predictor import Predictor
from darknet_py.support.arrays import Array
from darknet_py.support.defaults import NMS
from darknet_py.support.errors import DarknetError, warn

Text = str | bytes | os.PathLike[str]
Found = tuple[str, Any, tuple[float, float, float, float]]
_FLOATS = ctypes.POINTER(ctypes.c_float)


class IMAGE(ctypes.Structure):
    """Planar RGB floats in 0..1."""

    _fields_ = (("w", ctypes.c_int), ("h", ctypes.c_int), ("c", ctypes.c_int), ("data", _FLOATS))


class BOX(NamedTuple):
    x: float
    y: float
    w: float
    h: float


@dataclass
class DETECTION:
    bbox: BOX
    classes: int
    best_class_idx: int
    prob: Array
    objectness: float


class DETNUMPAIR(NamedTuple):
    num: int
    dets: list[DETECTION]


class METADATA(NamedTuple):
    classes: int
    names: list[bytes]


@dataclass
class LoadedNetwork:
    """A loaded model, which keeps its last outputs and recurrent state as Darknet's does."""

    predictor: Predictor
    outputs: list[Array] = field(default_factory=list)
    state: State | None = None


# Networks


def load_net(cfg: Text, weights: Text, clear: int = 0, batch: int = 1) -> LoadedNetwork:
    predictor = Predictor(os.fsdecode(cfg), os.fsdecode(weights), None, None, None, None, Settings())
    return LoadedNetwork(predictor)


load_net_custom = load_net


def load_meta(data: Text) -> METADATA:
    names = read_names(DataFile(os.fsdecode(data)).names_file())
    return METADATA(len(names), [name.encode() for name in names])


def load_network(
    config_file: Text, data_file: Text, weights: Text, batch_size: int = 1
) -> tuple[LoadedNetwork, list[str], dict[str, tuple[int, int, int]]]:
    network = load_net(config_file, weights)
    names = [name.decode() for name in load_meta(data_file).names]
    names = list(fit_names(names, network.predictor.network, os.fsdecode(data_file)))
    return network, names, class_colors(names)


def network_width(net: LoadedNetwork) -> int:
    return net.predictor.size[0]


def network_height(net: LoadedNetwork) -> int:
    return net.predictor.size[1]


def _do_nothing(*arguments: object) -> None:
    """Python frees what is no longer used, and the engine picks the device."""


free_image = free_detections = free_batch_detections = free_network_ptr = _do_nothing


def set_gpu(index: int) -> None:
    if index >= 0:
        warn("set_gpu has no effect: this runs on the CPU. dn.Detector takes a GPU with device='cuda:N'")


# Images


def make_image(w: int, h: int, c: int) -> IMAGE:
    return IMAGE(w, h, c, (ctypes.c_float * (w * h * c))())


def copy_image_from_bytes(im: IMAGE, data: bytes) -> None:
    """From interleaved 8-bit pixels."""
    pixels = np.frombuffer(data, np.uint8)
    if pixels.size != im.w * im.h * im.c:
        raise DarknetError(f"a {im.w}x{im.h}x{im.c} image takes {im.w * im.h * im.c} bytes, not {pixels.size}")
    np.divide(pixels.reshape(im.h, im.w, im.c).transpose(2, 0, 1), np.float32(255), out=_planes(im)[0])


def load_image(path: Text, w: int = 0, h: int = 0) -> IMAGE:
    pixels = read_pixels(os.fsdecode(path))
    return _fitted(pixels, (w, h) if w and h else (pixels.shape[1], pixels.shape[0]), "stretch")


def letterbox_image(im: IMAGE, w: int, h: int) -> IMAGE:
    return _fitted(_pixels(im), (w, h), "letterbox")


def rgbgr_image(im: IMAGE) -> None:
    _planes(im)[:, :3] = _planes(im)[:, 2::-1].copy()


def _planes(im: IMAGE, batch: int = 1) -> Array:
    return np.ctypeslib.as_array(im.data, (batch, im.c, im.h, im.w))


def _pixels(im: IMAGE) -> Array:
    pixels: Array = _planes(im)[0].transpose(1, 2, 0) * np.float32(255)
    return pixels


def _fitted(pixels: Array, size: tuple[int, int], rule: Rule) -> IMAGE:
    image = make_image(*size, pixels.shape[2])
    resize(pixels, Fit.of((pixels.shape[1], pixels.shape[0]), size, rule), _planes(image)[0])
    return image


# Running


def predict(net: LoadedNetwork, floats: Any) -> Any:
    """A pointer to the last raw output, which lasts until the next call."""
    return _forward(net, IMAGE(*net.predictor.size, net.predictor.network.input.channels, floats))


def predict_image(net: LoadedNetwork, im: IMAGE) -> Any:
    return _forward(
        net, im if (im.w, im.h) == net.predictor.size else _fitted(_pixels(im), net.predictor.size, "stretch")
    )


def predict_image_letterbox(net: LoadedNetwork, im: IMAGE) -> Any:
    return _forward(net, letterbox_image(im, *net.predictor.size))


def _forward(net: LoadedNetwork, im: IMAGE, batch: int = 1) -> Any:
    needed = (*net.predictor.size, net.predictor.network.input.channels)
    if (im.w, im.h, im.c) != needed:
        raise DarknetError("the network takes a {}x{}x{} image, not {}x{}x{}".format(*needed, im.w, im.h, im.c))
    net.outputs, state = net.predictor.engine.forward(_planes(im, batch), net.state if batch == 1 else None)
    net.state = state if batch == 1 else net.state
    net.outputs[-1] = np.ascontiguousarray(net.outputs[-1])
    return net.outputs[-1].ctypes.data_as(_FLOATS)


def get_network_boxes(
    net: LoadedNetwork, w: int, h: int, thresh: float, hier: float, map: Any, relative: int, pnum: Any, letter: int
) -> list[DETECTION]:
    detections = _boxes(net, 0, (w, h), thresh, relative, letter)
    ctypes.cast(pnum, ctypes.POINTER(ctypes.c_int))[0] = len(detections)
    return detections


def network_predict_batch(
    net: LoadedNetwork,
    im: IMAGE,
    batch: int,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: Any,
    relative: int,
    letter: int,
) -> list[DETNUMPAIR]:
    _forward(net, im, batch)
    items = (_boxes(net, item, (w, h), thresh, relative, letter) for item in range(batch))
    return [DETNUMPAIR(len(detections), detections) for detections in items]


def _boxes(
    net: LoadedNetwork, item: int, size: tuple[int, int], thresh: float, relative: int, letter: int
) -> list[DETECTION]:
    if not net.predictor.network.heads or not net.outputs:
        raise DarknetError("there are boxes only after a detector has predicted")
    found = net.predictor.find_candidates([x[item : item + 1] for x in net.outputs], thresh)
    fit = Fit.of(size, net.predictor.size, "letterbox" if letter else "stretch")
    boxes = fit.to_fractions(found.boxes) * (1 if relative else np.array(size * 2))
    classes, detections = net.predictor.network.classes, dict[BOX, DETECTION]()
    for row, score, class_id, objectness in zip(
        boxes.tolist(), found.scores, found.class_id, found.objectness, strict=True
    ):
        box = BOX(*row)
        detection = detections.setdefault(box, DETECTION(box, classes, -1, np.zeros(classes), float(objectness)))
        detection.prob[class_id] = score
        detection.best_class_idx = int(detection.prob.argmax())
    return list(detections.values())


def detect_image(
    network: LoadedNetwork,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = NMS,
) -> list[Found]:
    """(name, percentage as text, (centre x, centre y, width, height)), least confident first.

    As in Darknet, it stretches the image and suppresses by plain IoU, whatever the cfg says.
    """
    predict_image(network, image)
    detections = _boxes(network, 0, (image.w, image.h), thresh, relative=0, letter=0)
    if nms:
        do_nms_sort(detections, len(detections), len(class_names), nms)
    return sorted(decode_detection(remove_negatives(detections, class_names, len(detections))), key=lambda row: row[1])


# Results


def do_nms_sort(detections: Sequence[DETECTION], num: int, classes: int, thresh: float) -> None:
    rows = [(each, class_id) for each in detections[:num] for class_id in np.flatnonzero(each.prob)]
    scores, class_ids = np.array([each.prob[c] for each, c in rows]), np.array([c for _, c in rows])
    kept = suppress(_corners([each.bbox for each, _ in rows]), scores, class_ids, thresh)
    for index in np.setdiff1d(np.arange(len(rows)), kept):
        rows[index][0].prob[rows[index][1]] = 0


def do_nms_obj(detections: Sequence[DETECTION], num: int, classes: int, thresh: float) -> None:
    objectness = np.array([each.objectness for each in detections[:num]])
    kept = suppress(_corners([each.bbox for each in detections[:num]]), objectness, np.zeros(num, int), thresh)
    for index in np.setdiff1d(np.arange(num), kept):
        detections[index].objectness = detections[index].prob[:] = 0


def remove_negatives(detections: Sequence[DETECTION], class_names: Sequence[str], num: int) -> list[Found]:
    return [
        (class_names[class_id], float(each.prob[class_id]), (*each.bbox,))
        for each in detections[:num]
        for class_id in np.flatnonzero(each.prob).tolist()
    ]


def remove_negatives_faster(detections: Sequence[DETECTION], class_names: Sequence[str], num: int) -> list[Found]:
    best = ((each, each.best_class_idx) for each in detections[:num])
    return [(class_names[c], float(each.prob[c]), (*each.bbox,)) for each, c in best if each.prob[c] > 0]


def decode_detection(detections: Sequence[Found]) -> list[Found]:
    return [(str(name), str(round(100 * confidence, 2)), box) for name, confidence, box in detections]


def non_max_suppression_fast(detections: Sequence[Sequence[Any]], overlap_thresh: float) -> list[Sequence[Any]]:
    """From the lowest box upwards, each drops those that it covers by more than `overlap_thresh` of their area."""
    boxes = _corners([each[-1] for each in detections]) + np.array([0, 0, 1, 1])
    waiting, kept = np.argsort(boxes[:, 3])[::-1], []
    while len(waiting):
        first, waiting = waiting[0], waiting[1:]
        kept.append(detections[first])
        waiting = waiting[intersection(boxes[waiting], boxes[first]) <= overlap_thresh * area(boxes[waiting])]
    return kept


def bbox2points(bbox: Sequence[float]) -> tuple[int, int, int, int]:
    left, top, right, bottom = map(round, _corners([bbox])[0].tolist())
    return left, top, right, bottom


def class_colors(names: Sequence[str]) -> dict[str, tuple[int, int, int]]:
    return {name: drawing.colour(class_id) for class_id, name in enumerate(names)}


def draw_boxes(detections: Sequence[Found], image: Array, colors: dict[str, tuple[int, int, int]]) -> Array:
    """On `image` itself, which is returned."""
    labels = [drawing.Label(bbox2points(box), name, f"[{float(p):.2f}]", colors[name]) for name, p, box in detections]
    image[...] = np.asarray(drawing.draw_labels(to_image(image), labels[::-1]))
    return image


def print_detections(detections: Sequence[Found], coordinates: bool = False) -> None:
    print("\nObjects:")
    for name, confidence, (x, y, w, h) in detections:
        place = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(f"{name}: {confidence}%{place if coordinates else ''}")


def _corners(boxes: Sequence[Sequence[float]]) -> Array:
    return corners(np.array(boxes, float).reshape(-1, 4))
