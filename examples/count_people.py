"""Counts the people who cross a vertical line: python examples/count_people.py SOURCE [MODEL] [CLASS]

SOURCE is a video, a camera's number or a stream's URL. It needs the `video` and `track` extras.
"""

import sys
from collections import Counter

import darknet_py as dn

LINE = 0.5  # As a fraction of the width.
# Someone who stands on the line must not be counted at every small movement.
MARGIN = 0.02


def count_crossings(results):
    sides, crossings = {}, Counter({"right": 0, "left": 0})
    for found in results:
        centres = (found.xyxy[:, 0] + found.xyxy[:, 2]) / 2 / found.size[0]
        for person, centre in zip(found.tracker_id.tolist(), centres.tolist(), strict=True):
            if abs(centre - LINE) > MARGIN:
                side = "right" if centre > LINE else "left"
                if sides.get(person, side) != side:
                    crossings[side] += 1
                    print(f"{found.frame.time:8.2f} s: #{person} went {side}")
                sides[person] = side
    return crossings


if __name__ == "__main__":
    source, model, name = [*sys.argv[1:], *["yolov4-tiny", "person"][len(sys.argv) - 2 :]]
    crossings = count_crossings(dn.Detector(model).stream(source, classes=[name], track=True))
    print(f"{crossings['right']} went right, and {crossings['left']} went left")
