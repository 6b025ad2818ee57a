from argparse import Namespace

from darknet_py.cli.operands import at_most_model
from darknet_py.heads import Region, Yolo
from darknet_py.model import open_model
from darknet_py.support.errors import DarknetError
from darknet_py.train.anchors import find_anchors
from darknet_py.train.splits import Splits


def run(args: Namespace) -> int:
    count, size, in_cells = args.count or 9, args.size or (416, 416), False
    if args.operands:
        network = open_model(at_most_model(args.operands)[0]).network
        head, size = next(reversed(network.heads), None), args.size or network.size
        if not isinstance(head, Yolo | Region):
            raise DarknetError(f"{network.cfg.path} has no head with anchors")
        count = args.count or len(head.all_anchors if isinstance(head, Yolo) else head.anchors)
        if in_cells := isinstance(head, Region):
            *_, height, width = network.shapes(size)[network.raw_outputs[-1]]
            size = width, height
    anchors = find_anchors(Splits(args.data, None).training, count, size)
    print(f"anchors={anchors.text(decimals=in_cells)}")
    print(f"average IoU {anchors.average_iou:.1%}, over {sum(anchors.counts):,} boxes at {size[0]}x{size[1]}")
    return 0
