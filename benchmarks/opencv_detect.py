"""The peer: a minimal OpenCV script. Arguments: CFG WEIGHTS SIDE, and a picture to annotate or a folder to list."""

import json
import os
import sys

import cv2

cfg, weights, side, source = sys.argv[1:]
model = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(cfg, weights))
model.setInputParams(scale=1 / 255, size=(int(side), int(side)), swapRB=True)
if os.path.isdir(source):
    for name in sorted(os.listdir(source)):
        if name.endswith(".jpg"):
            found = model.detect(cv2.imread(os.path.join(source, name)), 0.25, 0.45)
            print(json.dumps([part.tolist() if len(part) else [] for part in found]))
else:
    image = cv2.imread(source)
    for box in model.detect(image, 0.25, 0.45)[2]:
        cv2.rectangle(image, box, (0, 255, 0), 2)
    cv2.imwrite("opencv.jpg", image)
