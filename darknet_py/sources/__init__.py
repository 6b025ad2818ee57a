"""Where pictures come from: folders, globs, lists, videos and cameras."""

from darknet_py.sources.expansion import Sources, Video, expand, has_members, has_pictures, listed_in, pictures_in

__all__ = ["Sources", "Video", "expand", "has_members", "has_pictures", "listed_in", "pictures_in"]
