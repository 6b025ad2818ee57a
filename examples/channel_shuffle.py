"""Teach darknet-py a section and an activation from other forks: python examples/channel_shuffle.py my.cfg"""

import sys

import darknet_py as dn
from darknet_py.graph import HEIGHT, WIDTH


@dn.register_section("channel_shuffle")
def channel_shuffle(layer):
    """ShuffleNet's shuffle: deal the channels of each group out in turn."""
    groups = layer.integer("groups", 1)
    return layer.input.rearrange(view=(groups, -1, HEIGHT, WIDTH), order=(1, 0, 2, 3), result=(-1, HEIGHT, WIDTH))


dn.register_activation("hardswish", lambda x: x * (x + 3).clamp(0, 6) / 6)

if __name__ == "__main__":
    print(dn.load(sys.argv[1]) if sys.argv[1:] else __doc__)
