"""What the engine was not tuned for: python -m benchmarks.untuned [shapes] [corpus] [crowds]"""

import sys
import tempfile
import warnings
from statistics import median

import darknet_py as dn
from benchmarks.common import CORPUS, PHOTO, ROOT, model_files, row, table
from darknet_py.benchmark import OURS, detection_jobs, forward_jobs, race, with_random_biases
from darknet_py.engines import Settings, start_engine
from darknet_py.model import open_model
from darknet_py.pictures.images import read_pixels
from darknet_py.support.cores import allowed_cores

CORES = allowed_cores()
SHAPES = [
    ("yolov4-tiny, 608x352", ROOT / "cfg/yolov4-tiny.cfg", (608, 352), 1, CORES),
    ("yolov2-tiny, 333x275", ROOT / "cfg/yolov2-tiny.cfg", (333, 275), 1, CORES),
    ("yolov4-tiny, batch 8", ROOT / "cfg/yolov4-tiny.cfg", (416, 416), 8, CORES),
    ("yolov4-tiny, one thread", ROOT / "cfg/yolov4-tiny.cfg", (416, 416), 1, 1),
    ("yolov5s, 640", ROOT / "cfg/yolov5s.cfg", (640, 640), 1, CORES),
    ("darknet53, 256", ROOT / "cfg/darknet53.cfg", (256, 256), 1, CORES),
    (
        "pruned yolov3-spp, 416",
        CORPUS / "community/PengyiZhang__SlimYOLOv3__prune_0.5_0.5_0.7.cfg",
        (416, 416),
        1,
        CORES,
    ),
]


def shapes():
    peers = ["ONNX Runtime", "OpenVINO"]
    table("Forward pass", "fp32, ms", "int16, ms", *peers, "The faster over fp32", "Over int16")
    for title, cfg, size, batch, threads in SHAPES:
        if cfg.exists():
            model = with_random_biases(open_model(cfg))
            engines = {p: start_engine(model, size, Settings("auto", "cpu", p, threads)) for p in ("fp32", "int16")}
            fp32, int16, *theirs = times = race(forward_jobs(model, engines, size, threads, batch, peers), 3).values()
            row(title, *(1000 * time for time in times), min(theirs) / fp32, min(theirs) / int16)


def corpus():
    """Each different network of the corpus, by default and on plain ONNX Runtime; at its own size, up to 640."""
    ratios, seen = {}, set()
    for cfg in sorted(path for fork in ("pjreddie", "alexeyab", "community") for path in (CORPUS / fork).glob("*.cfg")):
        model = with_random_biases(open_model(cfg))
        size = (640, 640) if max(model.network.size) > 640 else model.network.size
        if (key := (size, model.network.floats_in_file, len(model.network.layers))) in seen:
            continue
        seen.add(key)
        engine = start_engine(model, size, Settings())
        times = race(forward_jobs(model, {OURS: engine}, size, CORES, peers=["ONNX Runtime"]), 2)
        ratios[f"{cfg.parent.name}/{cfg.stem} ({engine.name})"] = times["ONNX Runtime"] / times[OURS]
        print(*list(ratios.items())[-1], file=sys.stderr)
    table(f"{len(ratios)} networks", "ONNX Runtime's time over ours")
    row("median", median(ratios.values()))
    for name in sorted(ratios, key=ratios.get)[:5]:
        row(name, ratios[name])


def crowds():
    table("Array to detections at threshold 0.001", "Detections", "Ours, ms", "OpenCV, ms", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("yolov4-tiny", "yolo-fastest"):
            if files := model_files(name, scratch):
                detector, pixels = dn.Detector(*files), read_pixels(PHOTO)
                times = race(detection_jobs(detector, files[1], pixels, CORES, 0.001), 3)
                row(
                    name,
                    len(detector(pixels, 0.001)),
                    1000 * times[OURS],
                    1000 * times["OpenCV"],
                    times["OpenCV"] / times[OURS],
                )


if __name__ == "__main__":
    warnings.simplefilter("ignore", dn.DarknetWarning)
    for part in sys.argv[1:] or ("shapes", "crowds", "corpus"):
        globals()[part]()
