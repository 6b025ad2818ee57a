"""Sections that are detection heads."""

from math import prod
from typing import Any

from darknet_py.graph import Value
from darknet_py.heads import Detection, GaussianYolo, Head, Region, Yolo
from darknet_py.sections.builder import Builder
from darknet_py.sections.normalising import read_tree
from darknet_py.sections.registry import register_section
from darknet_py.support import limits

_ANY_HEAD = "jitter resize random max map"
YOLO_TRAINING_KEYS = (
    f"{_ANY_HEAD} ignore_thresh truth_thresh iou_thresh iou_thresh_kind iou_loss iou_normalizer obj_normalizer "
    "cls_normalizer uc_normalizer delta_normalizer max_delta label_smooth_eps focal_loss objectness_smooth "
    "counters_per_class show_details beta1 embedding_layer track_history_size sim_thresh dets_for_track "
    "dets_for_show track_ciou_norm"
)
_SCALES = f"{_ANY_HEAD} rescore object_scale noobject_scale class_scale coord_scale"


@register_section("yolo", "yolo4", inert=f"{YOLO_TRAINING_KEYS} nms_threshold")  # That one is OpenCV's.
def yolo(layer: Builder) -> Value:
    linear_sizes = layer.choice("representation", "exp", ("exp", "lin")) == "lin"
    return decode(layer, Yolo(**yolo_options(layer), new_coords=layer.flag("new_coords"), linear_sizes=linear_sizes))


@register_section("Gaussian_yolo", inert=YOLO_TRAINING_KEYS)
def gaussian_yolo(layer: Builder) -> Value:
    to_centre = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}
    point = layer.choice("yolo_point", "center", to_centre)
    return decode(layer, GaussianYolo(**yolo_options(layer), to_centre=to_centre[point]))


@register_section("region", inert=f"{_SCALES} mask_scale bias_match absolute thresh sqrt log focal_loss")
def region(layer: Builder) -> Value:
    classes, coords = layer.integer("classes", 20), layer.integer("coords", 4, low=4)
    if coords == 18 or (coords > 4 and not layer.dialect.region_has_masks):
        raise layer.error(f"coords={coords} belongs to a fork that predicts key points; boxes have coords=4", "coords")
    if coords > 4:
        layer.warn(f"the {coords - 4} mask values after each box are only in model(x, raw=True)", "coords")
    count = layer.integer("num", 1, high=limits.LIST_ITEMS)
    head = Region(
        classes=classes,
        coords=coords,
        anchors=tuple(_anchors(layer, count)[:count]),
        class_activation="softmax" if layer.flag("softmax") else layer.dialect.region_class_activation,
        tree=read_tree(layer, classes) if "tree" in layer else None,
        background=layer.flag("background"),
        zero_below_half=layer.integer("classfix", 0, low=-1) == -1,
    )
    return decode(layer, head)


@register_section("detection", inert=f"{_SCALES} forced reorg")
def detection(layer: Builder) -> Value:
    classes, side = layer.integer("classes", 1), layer.length("side", 7)
    count = layer.integer("num", 1, high=limits.LIST_ITEMS)
    if layer.integer("coords", 1) != 4:
        raise layer.error("needs coords=4", "coords")
    needed, found = side**2 * (classes + 5 * count), prod(layer.input.shape)
    if found != needed:
        raise layer.error(
            f"with side={side}, num={count} and classes={classes} needs output={needed} before it, not {found}"
        )
    head = Detection(
        classes=classes, anchors=((1, 1),) * count, side=side, softmax=layer.flag("softmax"), sqrt=layer.flag("sqrt")
    )
    return decode(layer, head)


def yolo_options(layer: Builder) -> dict[str, Any]:
    if "from" in layer:
        raise layer.error("has no key from; with it, Ultralytics' fork blends several layers (ASFF)", "from")
    count = layer.integer("num", 1, high=limits.LIST_ITEMS)
    anchors, mask = _anchors(layer, count), layer.integers("mask") or range(count)
    if not all(0 <= index < len(anchors) for index in mask):
        raise layer.error(f"mask must choose from the {len(anchors)} anchors, 0 to {len(anchors) - 1}", "mask")
    powers = {"default": None, "cornersnms": None, "greedynms": 0.6, "diounms": layer.number("beta_nms", 0.6)}
    nms_kind = layer.word("nms_kind", "default")
    if nms_kind not in powers:
        layer.warn(
            f"unknown nms_kind={nms_kind} means default, as in Darknet; there are {', '.join(powers)}", "nms_kind"
        )
    return {
        "classes": layer.integer("classes", 20),
        "mask": tuple(mask),
        "all_anchors": tuple(anchors[: max(count, max(mask) + 1)]),
        "anchors": tuple(anchors[index] for index in mask),
        "scale_x_y": layer.number("scale_x_y", 1),
        "distance_power": powers.get(nms_kind),
    }


def _anchors(layer: Builder, count: int) -> list[tuple[float, float]]:
    """Every listed anchor, and at least `count`."""
    values = layer.numbers("anchors")
    if 0 < len(values) < 2 * count:
        layer.warn(f"num={count} needs {2 * count} anchor values, not {len(values)}; the rest are 0.5", "anchors")
    values += [0.5] * (2 * count - len(values))
    return list(zip(values[::2], values[1::2], strict=False))


def decode(layer: Builder, head: Head) -> Value:
    x, needed = layer.input, len(head.anchors) * head.entries
    if x.channels != needed and not isinstance(head, Detection):
        where = f"on line {layer.earlier[-1].line}" if layer.earlier else "before it"
        raise layer.error(
            f"with classes={head.classes} and {len(head.anchors)} anchors needs filters={needed} "
            f"in the layer {where}, which gives {x.channels}"
        )
    layer.head, layer.head_input = head, x
    return head.decode(head.slots(x), head.place(x, layer.image))
