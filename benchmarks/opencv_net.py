"""`darknet_py.opencv` beside OpenCV 4, call for call: python -m benchmarks.opencv_net"""

import tempfile
from functools import partial

import cv2

from benchmarks.common import PHOTO, model_files, row, table
from darknet_py import opencv
from darknet_py.benchmark import race

CASES = [("yolov3", 416, 1), ("yolov4", 416, 1), ("yolov4-tiny", 416, 1), ("yolo-fastest", 320, 1)]
UNTUNED = [("yolov2-tiny", 416, 1), ("yolov4-tiny", 160, 1), ("yolov4-tiny", 1280, 1), ("yolov4-tiny", 416, 8)]


def forward(net, blob):
    net.setInput(blob)
    return net.forward(net.getUnconnectedOutLayersNames())


if __name__ == "__main__":
    table("Network", "forward: ours, ms", "OpenCV, ms", "Ratio", "DetectionModel.detect: ratio")
    image = cv2.imread(str(PHOTO))
    with tempfile.TemporaryDirectory() as scratch:
        for name, side, batch in CASES + UNTUNED:
            if not (files := model_files(name, scratch)):
                continue
            blob, jobs = cv2.dnn.blobFromImages([image] * batch, 1 / 255, (side, side), swapRB=True), {}
            for module in (opencv, cv2.dnn):
                net, model = module.readNet(*map(str, files)), module.DetectionModel(*map(str, files))
                model.setInputParams(1 / 255, (side, side), swapRB=True)
                jobs[module, "forward"] = partial(forward, net, blob)
                jobs[module, "detect"] = partial(model.detect, image, 0.25, 0.45)
            ours, our_detect, theirs, their_detect = race(jobs, 7).values()
            row(f"{name}, {side}, batch {batch}", 1000 * ours, 1000 * theirs, theirs / ours, their_detect / our_detect)
