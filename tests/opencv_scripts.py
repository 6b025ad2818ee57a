"""Two scripts as people write them for OpenCV 4. Arguments: CFG WEIGHTS PICTURE SIDE [install]

It prints OpenCV's version, whether torch was imported, and each script's boxes.
"""

import json
import sys

import cv2
import numpy as np

cfg, weights, picture, side, *install = sys.argv[1:]
if install:
    from darknet_py import opencv

    opencv.install()
image, size = cv2.imread(picture), (int(side), int(side))


def classic():
    net = cv2.dnn.readNetFromDarknet(cfg, weights)
    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_CPU)
    names = net.getLayerNames()
    net.setInput(cv2.dnn.blobFromImage(image, 1 / 255, size, swapRB=True, crop=False))
    boxes, scores, classes = [], [], []
    for output in net.forward([names[number - 1] for number in net.getUnconnectedOutLayers()]):
        for row in output:
            if (score := row[5:].max()) > 0.5:
                x, y, width, height = (row[:4] * np.tile(image.shape[1::-1], 2)).astype(int).tolist()
                boxes.append([x - width // 2, y - height // 2, width, height])
                scores.append(float(score))
                classes.append(int(row[5:].argmax()))
    return sorted([classes[index], *boxes[index]] for index in cv2.dnn.NMSBoxes(boxes, scores, 0.5, 0.4))


def with_model():
    model = cv2.dnn_DetectionModel(cv2.dnn.readNet(weights, cfg))
    model.setInputParams(size=size, scale=1 / 255, swapRB=True)
    classes, _, boxes = model.detect(image, 0.5, 0.4)
    return sorted(np.column_stack([classes, boxes]).tolist())


results = classic(), with_model()
print(json.dumps([cv2.__version__, "torch" in sys.modules, *results]))
