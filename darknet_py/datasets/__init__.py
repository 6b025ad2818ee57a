"""Labelled pictures, from a .data file, a list file, a folder or COCO's JSON."""

from darknet_py.datasets.coco_json import as_coco
from darknet_py.datasets.reading import read_classified, read_dataset
from darknet_py.datasets.samples import CocoTruth, Dataset, Record, Sample

__all__ = ["CocoTruth", "Dataset", "Record", "Sample", "as_coco", "read_classified", "read_dataset"]
