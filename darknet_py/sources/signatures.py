"""Telling a video from a picture or other file by its content, since cameras and recorders use any suffix."""

import os
import re
from contextlib import suppress

from darknet_py.support.writing import VIDEO

_REACH = 1024
# Photographs and sound come in the same containers.
_NO_VIDEO = re.compile(rb"(?s)....ftyp(hei|hev|mif1|msf1|avi|crx|M4[ABP])|OggS(?!.*(theora|fishead))")
_SOUND_SUFFIXES = (".m4a", ".mka", ".weba", ".wma")
# For Motion JPEG, which starts as a picture does, and so that a damaged video is reported and not passed over.
_SUFFIXES = frozenset(
    ".3gp .asf .avi .flv .h264 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv".split()
)


def is_video(path: str) -> bool:
    suffix = os.path.splitext(path)[1].lower()
    if not os.path.isfile(path):
        return suffix in _SUFFIXES and not os.path.isdir(path)
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        start = file.read(_REACH)
        if re.match(VIDEO.start, start, re.DOTALL):
            return not _NO_VIDEO.match(start) and suffix not in _SOUND_SUFFIXES
        if suffix in (".ts", ".mts") and b"\0" not in start:  # TypeScript.
            return False
    return suffix in _SUFFIXES
