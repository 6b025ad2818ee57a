"""Write the cfgs in this folder from short descriptions of their architectures: python cfg/generate.py"""

from pathlib import Path

COLOUR_JITTER = {"angle": 0, "saturation": 1.5, "exposure": 1.5, "hue": 0.1}
V3_ANCHORS = "10,13, 16,30, 33,23, 30,61, 62,45, 59,119, 116,90, 156,198, 373,326"
V4_ANCHORS = "12,16, 19,36, 40,28, 36,75, 76,55, 72,146, 142,110, 192,243, 459,401"
TINY_ANCHORS = "10,14, 23,27, 37,58, 81,82, 135,169, 344,319"
V2_ANCHORS = "0.57273,0.677385, 1.87446,2.06253, 3.33843,5.47434, 7.88282,3.52778, 9.77052,9.16828"
FINE, MEDIUM, COARSE = "0,1,2", "3,4,5", "6,7,8"

V3_HEAD = {"jitter": 0.3, "ignore_thresh": 0.7, "truth_thresh": 1, "random": 1}
V4_HEAD = {"jitter": 0.3, "ignore_thresh": 0.7, "truth_thresh": 1, "iou_loss": "ciou", "iou_normalizer": 0.07}
V4_HEAD |= {"cls_normalizer": 1.0, "nms_kind": "greedynms", "beta_nms": 0.6}
V7_HEAD = {"new_coords": 1, "scale_x_y": 2.0, "nms_kind": "diounms", "beta_nms": 0.6, "jitter": 0.1, "resize": 1.5}
V7_HEAD |= {"ignore_thresh": 0.7, "truth_thresh": 1, "iou_thresh": 0.2, "objectness_smooth": 1, "iou_loss": "ciou"}
V7_HEAD |= {"iou_normalizer": 0.05, "cls_normalizer": 0.5, "obj_normalizer": 1.0, "max_delta": 2}


def schedule(batch=1, subdivisions=1, rate=0.001, iterations=500200, steps="400000,450000", momentum=0.9):
    optimiser = {"batch": batch, "subdivisions": subdivisions, "momentum": momentum, "decay": 0.0005}
    rates = {"learning_rate": rate, "burn_in": 1000, "max_batches": iterations, "policy": "steps", "steps": steps}
    return {**optimiser, **rates, "scales": "0.1,0.1", **COLOUR_JITTER}


def long_schedule(batch):
    return schedule(batch, rate=0.00261, iterations=2000200, steps="1600000,1800000")


class Cfg:
    """Each method appends sections, and returns the index of the last."""

    def __init__(self, title, side, training, activation="leaky"):
        self.lines, self.last, self.activation = [f"# {title}"], -2, activation
        self.add("net", width=side, height=side, channels=3)
        self.lines += ["# Training", *(f"{key}={value}" for key, value in training.items())]

    def stage(self, comment):
        self.lines += ["", f"# ---- {comment} (from layer {self.last + 1})"]

    def add(self, kind, **options):
        self.lines += ["", f"[{kind}]", *(f"{key.rstrip('_')}={value}" for key, value in options.items())]
        self.last += 1
        return self.last

    def conv(self, filters, size=1, stride=1, padding=None):
        border = {"pad": 1} if padding is None else {"padding": padding}
        window = {"filters": filters, "size": size, "stride": stride, **border}
        return self.add("convolutional", batch_normalize=1, **window, activation=self.activation)

    def output(self, filters, activation="linear"):
        return self.add("convolutional", filters=filters, size=1, stride=1, pad=1, activation=activation)

    def pool(self, size=2, stride=2):
        return self.add("maxpool", size=size, stride=stride)

    def upsample(self):
        return self.add("upsample", stride=2)

    def route(self, *layers, **options):
        """Near layers are written as offsets, and far ones by their index."""
        offsets = [layer - self.last - 1 for layer in layers]
        written = (offset if offset > -12 else layer for layer, offset in zip(layers, offsets, strict=True))
        return self.add("route", layers=",".join(map(str, written)), **options)

    def branch(self, source, filters, size=1):
        self.route(source)
        return self.conv(filters, size)

    def residuals(self, count, squeezed, filters):
        for _ in range(count):
            self.conv(squeezed)
            self.conv(filters, 3)
            self.add("shortcut", from_=-3, activation="linear")
        return self.last

    def alternate(self, filters, count):
        """1x1 convolutions, with 3x3 ones of twice the width between them."""
        for index in range(count):
            self.conv(*((2 * filters, 3) if index % 2 else (filters, 1)))
        return self.last

    def pyramid(self):
        """Spatial pyramid pooling: the last layer, and its maxima over three windows."""
        maps = [self.last]
        for size in (5, 9, 13):
            if len(maps) > 1:
                self.route(maps[0])
            maps.append(self.pool(size, 1))
        return maps

    def yolo(self, mask, anchors, **options):
        self.output(255, "logistic" if options.get("new_coords") else "linear")
        return self.add("yolo", mask=mask, anchors=anchors, classes=80, num=anchors.count(" ") + 1, **options)

    def region(self, **options):
        self.output(425)
        scales = {"object_scale": 5, "noobject_scale": 1, "class_scale": 1, "coord_scale": 1}
        training = {"bias_match": 1, **scales, "absolute": 1, "thresh": 0.6, "random": 1, **options}
        return self.add("region", anchors=V2_ANCHORS, classes=80, coords=4, num=5, softmax=1, **training)


def yolov1():
    training = {"batch": 1, "subdivisions": 1, "momentum": 0.9, "decay": 0.0005, "learning_rate": 0.0005}
    training |= {"max_batches": 40000, "policy": "steps", "steps": "200,400,600,20000,30000"}
    training |= {"scales": "2.5,2,2,0.1,0.1", "saturation": 1.5, "exposure": 1.5, "hue": 0.1}
    cfg = Cfg("YOLOv1, for the 20 classes of Pascal VOC", 448, training)
    cfg.stage("Stem")
    cfg.conv(64, 7, 2)
    cfg.pool()
    cfg.conv(192, 3)
    for stride, widths in ((8, (128, 256)), (16, (256, 256, 256, 256, 512)), (32, (512, 512))):
        cfg.stage(f"Stride {stride}")
        cfg.pool()
        for filters in widths:
            cfg.alternate(filters, 2)
    cfg.stage("Head: three boxes in each of 7x7 cells")
    for stride in (1, 2, 1, 1):
        cfg.conv(1024, 3, stride)
    cfg.add("local", filters=256, size=3, stride=1, pad=1, activation="leaky")
    cfg.add("dropout", probability=0.5)
    cfg.add("connected", output=1715, activation="linear")
    scales = {"object_scale": 1, "noobject_scale": 0.5, "class_scale": 1, "coord_scale": 5}
    cfg.add("detection", classes=20, coords=4, side=7, num=3, softmax=0, sqrt=1, rescore=1, jitter=0.2, **scales)
    return cfg


def yolov2():
    cfg = Cfg("YOLOv2, for the 80 classes of COCO", 608, schedule())
    cfg.stage("Darknet-19")
    cfg.conv(32, 3)
    ends = []
    for filters, more in ((64, 0), (128, 2), (256, 2), (512, 4), (1024, 4)):
        cfg.pool()
        cfg.conv(filters, 3)
        ends.append(cfg.alternate(filters // 2, more))
    cfg.stage("Head, with the stride-16 features folded in")
    cfg.conv(1024, 3)
    coarse = cfg.conv(1024, 3)
    cfg.branch(ends[3], 64)
    cfg.route(cfg.add("reorg", stride=2), coarse)
    cfg.conv(1024, 3)
    cfg.region(jitter=0.3, rescore=1)
    return cfg


def tiny_backbone(cfg):
    """Returns the features at stride 16."""
    cfg.stage("Backbone")
    for filters in (16, 32, 64, 128, 256):
        medium = cfg.conv(filters, 3)
        cfg.pool()
    cfg.conv(512, 3)
    cfg.pool(2, 1)
    cfg.conv(1024, 3)
    return medium


def yolov2_tiny():
    cfg = Cfg("YOLOv2-tiny, for the 80 classes of COCO", 416, schedule())
    tiny_backbone(cfg)
    cfg.stage("Head")
    cfg.conv(512, 3)
    cfg.region(jitter=0.2, rescore=0)
    return cfg


def tiny_heads(cfg, medium, **options):
    cfg.stage("Head at stride 32")
    neck = cfg.conv(256)
    cfg.conv(512, 3)
    cfg.yolo(MEDIUM, TINY_ANCHORS, **options)
    cfg.stage("Head at stride 16; the official weights were trained with mask=1,2,3")
    cfg.branch(neck, 128)
    cfg.route(cfg.upsample(), medium)
    cfg.conv(256, 3)
    cfg.yolo("1,2,3", TINY_ANCHORS, **options)
    return cfg


def yolov3_tiny():
    cfg = Cfg("YOLOv3-tiny, for the 80 classes of COCO", 416, schedule())
    return tiny_heads(cfg, tiny_backbone(cfg), **V3_HEAD)


def darknet53_backbone(cfg):
    """Returns the features at strides 2 to 32."""
    cfg.conv(32, 3)
    ends = []
    for level, blocks in enumerate((1, 2, 8, 8, 4)):
        cfg.stage(f"Darknet-53, stride {2 << level}")
        cfg.conv(64 << level, 3, 2)
        ends.append(cfg.residuals(blocks, 32 << level, 64 << level))
    return ends


def darknet53():
    training = {"batch": 1, "subdivisions": 1, "momentum": 0.9, "decay": 0.0005, "learning_rate": 0.1, "burn_in": 1000}
    training |= {"max_batches": 800000, "policy": "poly", "power": 4, "min_crop": 128, "max_crop": 448, "angle": 7}
    training |= {"aspect": 0.75, "saturation": 0.75, "exposure": 0.75, "hue": 0.1}
    cfg = Cfg("Darknet-53, for the 1000 classes of ImageNet", 256, training)
    darknet53_backbone(cfg)
    cfg.stage("Classifier")
    cfg.add("avgpool")
    cfg.output(1000)
    cfg.add("softmax", groups=1)
    return cfg


def yolov3(spp=False):
    cfg = Cfg(f"YOLOv3{'-SPP' * spp}, for the 80 classes of COCO", 608 if spp else 416, schedule())
    *_, fine, medium, _ = darknet53_backbone(cfg)
    cfg.stage("Head at stride 32")
    if spp:
        cfg.alternate(512, 3)
        cfg.route(*reversed(cfg.pyramid()))
    neck = cfg.alternate(512, 3 if spp else 5)
    cfg.conv(1024, 3)
    cfg.yolo(COARSE, V3_ANCHORS, **V3_HEAD)
    for stride, filters, skip, mask in ((16, 256, medium, MEDIUM), (8, 128, fine, FINE)):
        cfg.stage(f"Head at stride {stride}")
        cfg.branch(neck, filters)
        cfg.route(cfg.upsample(), skip)
        neck = cfg.alternate(filters, 5)
        cfg.conv(2 * filters, 3)
        cfg.yolo(mask, V3_ANCHORS, **V3_HEAD)
    return cfg


def yolov3_spp():
    return yolov3(spp=True)


def top_down(cfg, filters, skip):
    """Join the last layer, upsampled, with finer features of the backbone."""
    cfg.conv(filters)
    upsampled = cfg.upsample()
    cfg.route(cfg.branch(skip, filters), upsampled)


def yolov4():
    training = schedule(64, 8, rate=0.0013, iterations=500500, momentum=0.949) | {"mosaic": 1}
    cfg = Cfg("YOLOv4, for the 80 classes of COCO", 608, training, "mish")
    cfg.conv(32, 3)
    ends = []
    for level, blocks in enumerate((1, 2, 8, 8, 4)):
        cfg.stage(f"CSPDarknet-53, stride {2 << level}")
        part = max(64, 32 << level)
        start = cfg.conv(64 << level, 3, 2)
        bypass = cfg.conv(part)
        cfg.branch(start, part)
        cfg.residuals(blocks, 32 << level, part)
        cfg.route(cfg.conv(part), bypass)
        ends.append(cfg.conv(64 << level))
    cfg.activation = "leaky"
    cfg.stage("Spatial pyramid pooling")
    cfg.alternate(512, 3)
    cfg.route(*reversed(cfg.pyramid()))
    coarse = cfg.alternate(512, 3)
    cfg.stage("Top-down path")
    top_down(cfg, 256, ends[3])
    medium = cfg.alternate(256, 5)
    top_down(cfg, 128, ends[2])
    neck = cfg.alternate(128, 5)
    head = V4_HEAD | {"iou_thresh": 0.213, "max_delta": 5}
    cfg.stage("Head at stride 8")
    cfg.conv(256, 3)
    cfg.yolo(FINE, V4_ANCHORS, scale_x_y=1.2, **head)
    for filters, skip, mask, own in (
        (256, medium, MEDIUM, {"scale_x_y": 1.1}),
        (512, coarse, COARSE, {"scale_x_y": 1.05, "random": 1}),
    ):
        cfg.stage(f"Bottom-up path, and head at stride {filters // 16}")
        cfg.route(neck)
        cfg.route(cfg.conv(filters, 3, 2), skip)
        neck = cfg.alternate(filters, 5)
        cfg.conv(2 * filters, 3)
        cfg.yolo(mask, V4_ANCHORS, **own, **head)
    return cfg


def yolov4_tiny():
    cfg = Cfg("YOLOv4-tiny, for the 80 classes of COCO", 416, long_schedule(64))
    cfg.stage("Stem")
    cfg.conv(32, 3, 2)
    cfg.conv(64, 3, 2)
    for filters in (64, 128, 256):
        cfg.stage(f"Cross-stage block at stride {filters // 16}")
        whole = cfg.conv(filters, 3)
        cfg.route(whole, groups=2, group_id=1)
        first = cfg.conv(filters // 2, 3)
        cfg.route(cfg.conv(filters // 2, 3), first)
        medium = cfg.conv(filters)
        cfg.route(whole, medium)
        cfg.pool()
    cfg.conv(512, 3)
    return tiny_heads(cfg, medium, scale_x_y=1.05, **V4_HEAD, random=0, resize=1.5)


def elan(cfg, side, inner, out, depth, taps):
    """Two 1x1 branches, `depth` 3x3 convolutions on the second, and a join of those at `taps`, in that order."""
    start = cfg.last
    maps = [cfg.conv(side), cfg.branch(start, side)] + [cfg.conv(inner, 3) for _ in range(depth)]
    cfg.route(*(maps[tap] for tap in taps))
    return cfg.conv(out)


def v7_heads(cfg, necks, widths, anchors):
    for level, (neck, filters, mask) in enumerate(zip(necks, widths, (FINE, MEDIUM, COARSE), strict=True)):
        cfg.stage(f"Head at stride {8 << level}")
        cfg.branch(neck, filters, 3)
        cfg.yolo(mask, anchors, **V7_HEAD)
    return cfg


def yolov7():
    def halve(filters, *skip):
        start = cfg.last
        cfg.pool()
        pooled = cfg.conv(filters)
        cfg.branch(start, filters)
        cfg.route(cfg.conv(filters, 3, 2), pooled, *skip)

    def neck_block(filters):
        return elan(cfg, filters, filters // 2, filters, 4, (5, 4, 3, 2, 1, 0))

    cfg = Cfg("YOLOv7, for the 80 classes of COCO", 640, long_schedule(8), "swish")
    cfg.stage("Stem")
    for filters, stride in ((32, 1), (64, 2), (64, 1), (128, 2)):
        cfg.conv(filters, 3, stride)
    ends = []
    for level, filters in enumerate((64, 128, 256, 256)):
        cfg.stage(f"Backbone, stride {4 << level}")
        if level:
            halve(64 << level)
        ends.append(elan(cfg, filters, filters, 4 * filters, 4, (5, 3, 1, 0)))
    cfg.stage("Cross-stage spatial pyramid pooling")
    bypass = cfg.conv(512)
    cfg.branch(ends[3], 512)
    cfg.conv(512, 3)
    cfg.conv(512)
    cfg.route(*cfg.pyramid())
    cfg.conv(512)
    cfg.route(cfg.conv(512, 3), bypass)
    coarse = cfg.conv(512)
    cfg.stage("Top-down path")
    top_down(cfg, 256, ends[2])
    medium = neck_block(256)
    top_down(cfg, 128, ends[1])
    necks = [neck_block(128)]
    cfg.stage("Bottom-up path")
    for filters, skip in ((128, medium), (256, coarse)):
        halve(filters, skip)
        necks.append(neck_block(2 * filters))
    return v7_heads(cfg, necks, (256, 512, 1024), V4_ANCHORS)


def yolov7_tiny():
    def block(filters):
        return elan(cfg, filters, filters, 2 * filters, 2, (0, 1, 2, 3))

    cfg = Cfg("YOLOv7-tiny, for the 80 classes of COCO", 416, long_schedule(64))
    cfg.stage("Stem")
    cfg.conv(32, 3, 2)
    cfg.conv(64, 3, 2)
    ends = []
    for level in range(4):
        cfg.stage(f"Backbone, stride {4 << level}")
        if level:
            cfg.pool()
        ends.append(block(32 << level))
    cfg.stage("Cross-stage spatial pyramid pooling")
    bypass = cfg.conv(256)
    cfg.branch(ends[3], 256)
    cfg.route(*reversed(cfg.pyramid()))
    cfg.route(bypass, cfg.conv(256))
    coarse = cfg.conv(256)
    cfg.stage("Top-down path")
    top_down(cfg, 128, ends[2])
    medium = block(64)
    top_down(cfg, 64, ends[1])
    necks = [block(32)]
    cfg.stage("Bottom-up path")
    for filters, skip in ((128, medium), (256, coarse)):
        cfg.route(cfg.conv(filters, 3, 2), skip)
        necks.append(block(filters // 2))
    return v7_heads(cfg, necks, (128, 256, 512), V3_ANCHORS)


def yolov5s():
    def c3(filters, count, shortcuts=True):
        start, half = cfg.last, filters // 2
        cfg.conv(half)
        for _ in range(count):
            if shortcuts:
                cfg.residuals(1, half, half)
            else:
                cfg.conv(half)
                cfg.conv(half, 3)
        cfg.route(cfg.last, cfg.branch(start, half))
        return cfg.conv(filters)

    cfg = Cfg("The architecture of YOLOv5s (v6.0), for 80 classes. It has no official .weights", 640, long_schedule(64))
    cfg.activation = "swish"
    cfg.lines.append("letter_box=1")
    cfg.stage("Stem")
    cfg.conv(32, 6, 2, padding=2)
    ends = []
    for level, count in enumerate((1, 2, 3, 1)):
        cfg.stage(f"Backbone, stride {4 << level}")
        cfg.conv(64 << level, 3, 2)
        ends.append(c3(64 << level, count))
    cfg.stage("Spatial pyramid pooling, by repeated 5x5 windows")
    cfg.route(cfg.conv(256), *[cfg.pool(5, 1) for _ in range(3)])
    cfg.conv(512)
    cfg.stage("Top-down path")
    laterals = []
    for filters, skip in ((256, ends[2]), (128, ends[1])):
        laterals.append(cfg.conv(filters))
        cfg.route(cfg.upsample(), skip)
        neck = c3(filters, 1, shortcuts=False)
    cfg.stage("Head at stride 8")
    cfg.yolo(FINE, V3_ANCHORS, **V7_HEAD | {"nms_kind": "default"})
    for filters, mask in ((128, MEDIUM), (256, COARSE)):
        cfg.stage(f"Bottom-up path, and head at stride {filters // 8}")
        cfg.route(neck)
        cfg.route(cfg.conv(filters, 3, 2), laterals.pop())
        neck = c3(2 * filters, 1, shortcuts=False)
        cfg.yolo(mask, V3_ANCHORS, **V7_HEAD | {"nms_kind": "default"})
    return cfg


def shapes():
    training = {
        "batch": 32,
        "subdivisions": 1,
        "momentum": 0.9,
        "decay": 0.0005,
        "learning_rate": 0.004,
        "burn_in": 75,
    }
    training |= {"power": 2, "max_batches": 1500, "policy": "sgdr", "saturation": 1.5, "exposure": 1.3, "hue": 0.5}
    cfg = Cfg("The built-in demo: six kinds of flat shape, as examples/draw_shapes.py draws them", 192, training)
    cfg.stage("Backbone, down to stride 16")
    for filters, stride in ((16, 2), (32, 2), (48, 2), (48, 1), (80, 2)):
        cfg.conv(filters, 3, stride)
    cfg.residuals(3, 40, 80)
    cfg.stage("Head")
    cfg.output(33)
    cfg.add("yolo", mask=FINE, anchors="20,24, 32,39, 48,58", classes=6, num=3, jitter=0.15, ignore_thresh=0.6)
    return cfg


MODELS = (
    *(yolov1, yolov2, yolov2_tiny, yolov3, yolov3_tiny, yolov3_spp),
    *(yolov4, yolov4_tiny, yolov5s, yolov7, yolov7_tiny, darknet53, shapes),
)


def texts():
    return {f"{model.__name__.replace('_', '-')}.cfg": "\n".join(model().lines) + "\n" for model in MODELS}


if __name__ == "__main__":
    for name, text in texts().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8", newline="\n")
