"""`resize.py` and `boxes.suppress` in ONNX's own language, around an exported detector."""

import onnx
import onnx.parser

from darknet_py.export.options import ExportOptions
from darknet_py.network import Network

# Sizes are (height, width) here, as ONNX has them.
_BEFORE = """
before (uint8[height, width, {channels}] picture) => () <
    int64[2] target = {{{height}, {width}}}, int64[2] outer = {{1, {channels}}}, int64[2] none = {{0, 0}},
    int64[1] first = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[2] swap = {{1, 0}},
    float full = {{255}}, float grey = {{{border:f}}}
> {{
    source = Shape <end = 2> (picture)
    {scaled}
    floats = Cast <to = 1> (picture)
    planes = Transpose <perm = [2, 0, 1]> (floats)
    batched = Unsqueeze (planes, first)
    sizes = Concat <axis = 0> (outer, scaled)
    resized = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (batched, , , sizes)
    fractions = Div (resized, full)
    margins = Sub (target, scaled)
    leading = Div (margins, two)
    trailing = Sub (margins, leading)
    pads = Concat <axis = 0> (none, leading, none, trailing)
    input = Pad (fractions, pads, grey)
}}"""
_SCALED = {
    "stretch": "scaled = Identity (target)",
    "letterbox": """
    other_target = Gather (target, swap)
    other_source = Gather (source, swap)
    product = Mul (source, other_target)
    by_other_side = Div (product, other_source)
    fitting = Min (by_other_side, target)
    scaled = Max (fitting, one)""",
}

_AFTER = """
after () => (float[n, 4] xyxy, float[n] confidence, int64[n] class_id) <
    int64[3] widths = {{4, 1, {classes}}}, int64[2] pairs = {{2, 2}}, int64[4] xy_twice = {{1, 0, 1, 0}},
    int64 index0 = {{0}}, int64 index1 = {{1}}, int64[1] rest = {{2147483647}},
    float threshold = {{{threshold:.9f}}}, float nms = {{{nms:.9f}}},
    float half = {{0.5}}, float zero = {{0}}, float unit = {{1}}
> {{
    rows = Squeeze (output, first)
    centred, objectness, probabilities = Split <axis = 1> (rows, widths)
    all_scores = Mul (objectness, probabilities)

    centre, size = Split <axis = 1> (centred, pairs)
    reach = Mul (size, half)
    low = Sub (centre, reach)
    high = Add (centre, reach)
    corners = Concat <axis = 1> (low, high)
    whole_margins = Gather (margins, xy_twice)
    float_margins = Cast <to = 1> (whole_margins)
    offsets = Mul (float_margins, half)
    whole_scaled = Gather (scaled, xy_twice)
    float_scaled = Cast <to = 1> (whole_scaled)
    shifted = Sub (corners, offsets)
    all_boxes = Div (shifted, float_scaled)

    {suppress}

    unsorted = GatherND (all_scores, survivors)
    count = Shape (unsorted)
    confidence, order = TopK (unsorted, count)
    ranked = Gather (survivors, order)
    class_id = Gather <axis = 1> (ranked, index1)
    slots = Gather <axis = 1> (ranked, index0)
    kept_boxes = Gather (all_boxes, slots)
    clipped = Clip (kept_boxes, zero, unit)
    whole_source = Gather (source, xy_twice)
    float_source = Cast <to = 1> (whole_source)
    xyxy = Mul (clipped, float_source)
}}"""

# Both give `survivors`, as rows of (slot, class).
_BY_IOU = """
    batched_boxes = Unsqueeze (all_boxes, first)
    by_class = Transpose (all_scores)
    batched_scores = Unsqueeze (by_class, first)
    selected = NonMaxSuppression (batched_boxes, batched_scores, rest, nms, threshold)
    slot_and_class = Constant <value = int64[2] {2, 1}> ()
    survivors = Gather <axis = 1> (selected, slot_and_class)"""
# ONNX's operator knows only IoU. Each round of this loop keeps the best candidate and drops those that it suppresses.
_BY_DISTANCE = """
    passing = Greater (all_scores, threshold)
    places = NonZero (passing)
    candidates = Transpose (places)
    nobody = Slice (candidates, first, first)
    number = Size (candidates)
    any = Greater (number, index0)
    left_over, survivors = Loop (number, any, candidates, nobody) <body = round (
        int64 turn, bool going, int64[m, 2] open, int64[k, 2] kept
    ) => (bool more, int64[m2, 2] still_open, int64[k2, 2] now_kept) <
        float power = {{{power:.9f}}}, float tiny = {{1e-30}}
    > {{
        scores = GatherND (all_scores, open)
        best = ArgMax (scores)
        winner = Gather (open, best)
        now_kept = Concat <axis = 0> (kept, winner)
        open_slots = Gather <axis = 1> (open, index0)
        classes = Gather <axis = 1> (open, index1)
        b = Gather (all_boxes, open_slots)
        a = Gather (b, best)
        a_low, a_high = Split <axis = 1> (a, pairs)
        b_low, b_high = Split <axis = 1> (b, pairs)

        inner_low = Max (a_low, b_low)
        inner_high = Min (a_high, b_high)
        inner_signed = Sub (inner_high, inner_low)
        inner = Relu (inner_signed)
        shared = ReduceProd <axes = [1], keepdims = 0> (inner)
        sides = Sub (b_high, b_low)
        areas = ReduceProd <axes = [1], keepdims = 0> (sides)
        own_area = Gather (areas, best)
        both = Add (areas, own_area)
        union = Sub (both, shared)
        safe_union = Max (union, tiny)
        iou = Div (shared, safe_union)

        a_sum = Add (a_low, a_high)
        b_sum = Add (b_low, b_high)
        twice_apart = Sub (a_sum, b_sum)
        apart = Mul (twice_apart, half)
        distance = ReduceSumSquare <axes = [1], keepdims = 0> (apart)
        outer_low = Min (a_low, b_low)
        outer_high = Max (a_high, b_high)
        outer_sides = Sub (outer_high, outer_low)
        diagonal = ReduceSumSquare <axes = [1], keepdims = 0> (outer_sides)
        safe_diagonal = Max (diagonal, tiny)
        relative = Div (distance, safe_diagonal)
        penalty = Pow (relative, power)
        overlap = Sub (iou, penalty)

        too_close = Greater (overlap, nms)
        own_slot = Gather (open_slots, best)
        itself = Equal (open_slots, own_slot)
        close_or_itself = Or (too_close, itself)
        own_class = Gather (classes, best)
        same_class = Equal (classes, own_class)
        dropped = And (close_or_itself, same_class)
        stays = Not (dropped)
        still_open = Compress <axis = 0> (open, stays)
        left = Size (still_open)
        more = Greater (left, index0)
    }}>"""


def add_picture_handling(model: onnx.ModelProto, network: Network, options: ExportOptions) -> None:
    """Replace the model's first input with a uint8 picture, and its first output with the detections in it."""
    width, height = options.size or network.size
    power = network.heads[-1].distance_power
    scaled = _SCALED[network.resize_rule(options.letterbox)]
    suppress = _BY_IOU if power is None else _BY_DISTANCE.format(power=power)
    before, after = (
        onnx.parser.parse_graph(text)
        for text in (
            _BEFORE.format(
                border=network.border, channels=network.input.channels, width=width, height=height, scaled=scaled
            ),
            _AFTER.format(classes=network.classes, threshold=options.threshold, nms=options.nms, suppress=suppress),
        )
    )
    graph = model.graph
    for index, node in enumerate(before.node):
        graph.node.insert(index, node)
    graph.node.extend(after.node)
    bodies = [inner for node in after.node for attribute in node.attribute for inner in attribute.g.node]
    used = {name for node in (*graph.node, *bodies) for name in node.input}
    graph.initializer.extend(tensor for tensor in (*before.initializer, *after.initializer) if tensor.name in used)
    graph.input[0].CopyFrom(before.input[0])
    del graph.output[0]
    for index, output in enumerate(after.output):
        graph.output.insert(index, output)
