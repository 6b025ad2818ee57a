"""Label a folder of pictures with Ray Data: python examples/ray_labelling.py CFG WEIGHTS FOLDER OUTPUT

A Detector pickles as its settings, so each worker builds its own from the same paths. On a cluster, those paths
must be on storage that every node shares.
"""

import json
import os
import sys

import ray

import darknet_py as dn
from darknet_py.sources import expand


class Labeller:
    def __init__(self, detector):
        self.detector = detector

    def __call__(self, batch):
        found = self.detector(batch["path"].tolist())
        return {"path": batch["path"], "detections": [json.dumps(each.to_dict()["detections"]) for each in found]}


def label(detector, folder, output):
    workers = max(1, int(ray.cluster_resources()["CPU"]) - 1)  # One core stays free for writing.
    pictures = ray.data.from_items([{"path": path} for path in expand(folder)])
    labelled = pictures.map_batches(
        Labeller, fn_constructor_args=[detector], batch_size=16, compute=ray.data.ActorPoolStrategy(size=workers)
    )
    labelled.write_json(output)


if __name__ == "__main__":
    cfg, weights, folder, output = sys.argv[1:]
    ray.init()
    label(dn.Detector(cfg, weights, threads=1), os.path.abspath(folder), os.path.abspath(output))
