"""The peer: a minimal OpenCV script. Arguments: CFG WEIGHTS SIDE SOURCE [--no-save]

It annotates a picture, a video or each JPEG of a folder, with plain rectangles. With --no-save it prints JSON instead.
"""

import json
import os
import sys

import cv2

cfg, weights, side, source, *no_save = sys.argv[1:]
model = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(cfg, weights))
model.setInputParams(scale=1 / 255, size=(int(side), int(side)), swapRB=True)


def process(image, save, *place):
    found = model.detect(image, 0.25, 0.45)
    if no_save:
        print(json.dumps([part.tolist() if len(part) else [] for part in found]))
        return
    for box in found[2]:
        cv2.rectangle(image, box, (0, 255, 0), 2)
    save(*place, image)


os.makedirs("opencv", exist_ok=True)
if source.endswith(".mp4"):
    video = cv2.VideoCapture(source)
    size = int(video.get(cv2.CAP_PROP_FRAME_WIDTH)), int(video.get(cv2.CAP_PROP_FRAME_HEIGHT))
    writer = cv2.VideoWriter("opencv/video.mp4", cv2.VideoWriter.fourcc(*"mp4v"), video.get(cv2.CAP_PROP_FPS), size)
    while (frame := video.read()[1]) is not None:
        process(frame, writer.write)
    writer.release()
else:
    paths = [os.path.join(source, name) for name in sorted(os.listdir(source))] if os.path.isdir(source) else [source]
    for path in paths:
        if path.endswith(".jpg"):
            process(cv2.imread(path), cv2.imwrite, f"opencv/{os.path.basename(path)}")
