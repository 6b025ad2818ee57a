"""Whole commands on a usual input and on a far larger one: python -m benchmarks.large [WORD...]

With words, only the rows whose titles have one of them are run.
"""

import sys
import tempfile
import warnings
from itertools import cycle, islice, product
from pathlib import Path

import av
from PIL import Image

from benchmarks.common import CORPUS, DARKNET_PY, PHOTO, ROOT, model_files, race_processes, random_weights, row, table
from benchmarks.folders import link_pictures


def write_mosaic(path, width, height):
    canvas, photos = Image.new("RGB", (width, height)), cycle(sorted((CORPUS / "datasets/coco/images").iterdir()))
    for corner in product(range(0, width, 640), range(0, height, 480)):
        canvas.paste(Image.open(next(photos)).resize((640, 480)), corner)
    canvas.save(path, quality=92)


def write_video(path, count, size=None):
    with av.open(CORPUS / "datasets/video/person-clip.mp4") as clip:
        frames = [frame.reformat(*size or ()) for frame in clip.decode(video=0)]
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", 25, options={"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = frames[0].width, frames[0].height
        for frame in islice(cycle(frames + frames[::-1]), count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(), "yuv420p")))
        container.mux(stream.encode())


def write_inputs(folder):
    for count in (100, 1000, 10_000):
        link_pictures(folder / str(count), count)
    write_mosaic(folder / "5MP.jpg", 2720, 1840)
    write_mosaic(folder / "50MP.jpg", 8660, 5774)
    write_video(folder / "300.mp4", 300)
    write_video(folder / "3000.mp4", 3000)
    write_video(folder / "1080p.mp4", 300, (1920, 1080))


def jobs(folder):
    """Each title with our command, and OpenCV's if it has one."""
    tiny, yolov3, classifier = (
        model_files(name, folder) for name in ("yolov4-tiny", "yolov3", "tiny-darknet-classifier")
    )
    p7, yolo9000, darknet9000 = (
        (CORPUS / cfg, random_weights(CORPUS / cfg, folder))
        for cfg in ("alexeyab/cspx-p7-mish.cfg", "pjreddie/yolo9000.cfg", "pjreddie/darknet9000.cfg")
    )
    opencv = [sys.executable, ROOT / "benchmarks/opencv_detect.py", *tiny, 416]
    load = [sys.executable, "-c", "import sys, darknet_py as dn; dn.load(*sys.argv[1:])"]
    yield "--help", [DARKNET_PY, "--help"], None
    for name, files in (("yolov4-tiny", tiny), ("cspx-p7", p7)):
        yield f"info, {name}", [DARKNET_PY, "info", *files], None
        yield f"dn.load, {name}", [*load, *files], None
        yield f"export to ONNX, {name}", [DARKNET_PY, "export", *files, "--output", "model.onnx"], None
    pictures = {"a photograph": PHOTO, "5 MP": "5MP.jpg", "50 MP": "50MP.jpg"}
    for name, source in (pictures | {"300 frames": "300.mp4", "300 frames of 1080p": "1080p.mp4"}).items():
        yield f"detect, {name}", [DARKNET_PY, "detect", *tiny, source], [*opencv, source]
    for name, source in {"3,000 frames": "3000.mp4", "1,000 files": 1000, "10,000 files": 10_000}.items():
        yield f"detect, {name}", [DARKNET_PY, "detect", *tiny, source], None
    for name in ("5", "50"):
        yield f"detect --tile, {name} MP", [DARKNET_PY, "detect", *tiny, f"{name}MP.jpg", "--tile"], None
    for threshold in ("0.25", "0.001"):
        command = [DARKNET_PY, "detect", *tiny, 100, "--threshold", threshold]
        yield f"detect, 100 files at threshold {threshold}", command, None
    yield "detect --tile, 50 MP at threshold 0.001", [*command[:4], "50MP.jpg", "--tile", *command[-2:]], None
    for name, files in (("yolov3, 80 classes", yolov3), ("yolo9000, 9,418 classes", yolo9000)):
        yield f"detect, 100 files, {name}", [DARKNET_PY, "detect", *files, 100, "--threshold", "0.005"], None
    yield "classify, 1,000 files", [DARKNET_PY, "classify", *classifier, 1000], None
    yield "classify, 100 files, 9,418 classes", [DARKNET_PY, "classify", *darknet9000, 100], None
    for count in (1000, 10_000):
        yield f"eval, {count:,} files", [DARKNET_PY, "eval", *tiny, "--data", count], None
        yield f"eval --coco, {count:,} files", [DARKNET_PY, "eval", *tiny, "--data", count, "--coco"], None
        yield f"anchors, {count:,} files", [DARKNET_PY, "anchors", "--data", count], None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    table("Command", "Seconds", "Peak MB", "OpenCV, seconds", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        for title, ours, theirs in jobs(Path(scratch)):
            if any(word in title for word in sys.argv[1:] or [""]):
                commands = {"ours": ours} | ({"theirs": theirs} if theirs else {})
                results = race_processes(commands, scratch, rounds=1)
                if (seconds := results["ours"][0]) < 20:  # That first run also compiled the kernels.
                    results = race_processes(commands, scratch, rounds=7 if seconds < 2 else 3)
                peer = [results["theirs"][0], results["theirs"][0] / results["ours"][0]] if theirs else ["", ""]
                row(title, *results["ours"], *peer)
