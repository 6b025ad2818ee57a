"""Following objects from frame to frame, with ByteTrack from the package `trackers`."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from darknet_py.results import Detections
from darknet_py.support.extras import needing

with needing("track"):
    import supervision
    import trackers

# The tracker counts them at 30 a second, whatever the video's rate.
_FRAMES_OUT_OF_SIGHT = 60
# The tracker knows no classes, so each gets a stretch of the plane to itself.
_CLASS_SPACING = 1 << 20


class Tracker:
    """Each video starts afresh, and pictures in a row count as one. An id is never given twice."""

    def __init__(self) -> None:
        self._ids = count(1)
        self._tracker: Any = None
        self._is_in_video = False

    def __call__(self, found: Detections) -> Detections:
        if self._tracker is None or (found.frame.is_first if found.frame else self._is_in_video):
            # The detector's threshold has decided what counts. A buffered IoU bridges the frames that were skipped.
            self._tracker = trackers.ByteTrackTracker(
                lost_track_buffer=_FRAMES_OUT_OF_SIGHT,
                frame_rate=float(found.frame.rate) if found.frame else 30,
                track_activation_threshold=0,
                high_conf_det_threshold=0,
                minimum_consecutive_frames=1,
                iou=trackers.BIoU(0.3),
            )
        self._is_in_video = found.frame is not None
        boxes = found.xyxy + np.outer(found.class_id * _CLASS_SPACING, [1.0, 0, 1, 0])
        rows = supervision.Detections(boxes, class_id=np.arange(len(found)))  # They come back in another order.
        tracked = self._tracker.update(rows, timestamp=found.frame.time if found.frame else None)
        # The tracker would leave a new track without an id until its second frame.
        new = np.flatnonzero(tracked.tracker_id < 0)
        for row, track in zip(new, self._tracker.tracks[len(self._tracker.tracks) - len(new) :], strict=True):
            tracked.tracker_id[row] = track.tracker_id = next(self._ids)
        return replace(found, tracker_id=tracked.tracker_id[np.argsort(tracked.class_id)].astype(np.int64))


def tracking(results: Generator[Detections, None, None]) -> Generator[Detections, None, None]:
    with closing(results):
        yield from map(Tracker(), results)
