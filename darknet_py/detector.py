"""Pictures in, boxes out, as AlexeyAB's `detector test` finds them."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast, overload

import numpy as np
from PIL import Image

from darknet_py.engines import Settings
from darknet_py.engines.base import Survivors
from darknet_py.model import Model
from darknet_py.model.names import Names, class_ids
from darknet_py.network import Network
from darknet_py.pictures.boxes import corners, suppress
from darknet_py.pictures.images import Source, from_bgr, is_tensor, read_image
from darknet_py.pictures.resize import Fit, Size, as_size
from darknet_py.predict import tiling
from darknet_py.predict.predictor import FittedPicture, Inference, OnError, Predictor, name_of
from darknet_py.predict.streams import FrameJobs, Pace, stream_jobs
from darknet_py.results import Detections, Frame
from darknet_py.sources import Sources, Video
from darknet_py.support.arrays import Array
from darknet_py.support.defaults import NMS, RECONNECT_SECONDS, THRESHOLD, TILE_OVERLAP
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath

if TYPE_CHECKING:
    from darknet_py.nn import Darknet

ClassFilter = Iterable[str | int] | str | int | None
TileSize = bool | int | Size | None

_SMALLEST_TILE = 16


class _Query(NamedTuple):
    threshold: float
    nms: float
    classes: list[int] | None
    tile: Size | None
    overlap: float
    agnostic: bool


class Detector(Predictor):
    """A detection model, ready to run. One can be called from many threads.

    `cfg` is a path, a known model's name, or a model from `dn.load`, of which a snapshot is taken. `size` is the
    network's (width, height) and `letterbox` keeps the picture's aspect ratio; both default to the cfg's.
    """

    def __init__(
        self,
        cfg: StrPath | Darknet | Model,
        weights: StrPath | None = None,
        *,
        names: Names | None = None,
        size: Size | int | None = None,
        letterbox: bool | None = None,
        dialect: str | None = None,
        device: str = "auto",
        engine: str = "auto",
        precision: str = "fp32",
        threads: int | None = None,
    ) -> None:
        super().__init__(
            cfg, weights, names, size, letterbox, dialect, Settings(engine, str(device), precision, threads)
        )

    @overload
    def __call__(
        self,
        source: Source,
        threshold: float = ...,
        nms: float = ...,
        *,
        classes: ClassFilter = ...,
        tile: TileSize = ...,
        overlap: float = ...,
        agnostic: bool = ...,
        bgr: bool = ...,
    ) -> Detections: ...

    @overload
    def __call__(
        self,
        source: list[Source],
        threshold: float = ...,
        nms: float = ...,
        *,
        classes: ClassFilter = ...,
        tile: TileSize = ...,
        overlap: float = ...,
        agnostic: bool = ...,
        bgr: bool = ...,
    ) -> list[Detections]: ...

    def __call__(
        self,
        source: Source | list[Source],
        threshold: float = THRESHOLD,
        nms: float = NMS,
        *,
        classes: ClassFilter = None,
        tile: TileSize = None,
        overlap: float = TILE_OVERLAP,
        agnostic: bool = False,
        bgr: bool = False,
    ) -> Detections | list[Detections]:
        """Find the objects in a path, bytes, a PIL image or an RGB uint8 array; or in each of a list of them.

        A detection scores more than `threshold`, and overlaps no better one of its class by more than `nms`; with
        `agnostic`, no better one of any class. `classes` lists the names or numbers to keep. With `tile`, True or a
        size in pixels, a large picture is also searched in pieces that share `overlap` of their width. With `bgr`,
        arrays and tensors have OpenCV's order of channels.
        """
        query = self._query(threshold, nms, classes, tile, overlap, agnostic)
        sources = source if isinstance(source, list | tuple) else [source]
        if bgr:
            sources = list(map(from_bgr, sources))
        if query.tile:
            found = [self._detect_in_tiles(query, each) for each in sources]
        else:
            found = self._in_batches(sources, partial(self._detect_batch, query))
        return found if isinstance(source, list | tuple) else found[0]

    def stream(
        self,
        source: Sources,
        threshold: float = THRESHOLD,
        nms: float = NMS,
        *,
        classes: ClassFilter = None,
        tile: TileSize = None,
        overlap: float = TILE_OVERLAP,
        agnostic: bool = False,
        bgr: bool = False,
        every: int = 1,
        track: bool = False,
        all_frames: bool = False,
        reconnect: float = RECONNECT_SECONDS,
        keep_pictures: bool = False,
        on_error: OnError | None = None,
    ) -> Generator[Detections, None, None]:
        """The detections of each picture or frame, in order, while later ones are read and run.

        `source` is a folder, a glob, a list file, a video, a stream's URL, a camera's number, or an iterable of
        these and of pictures. A member that cannot be read goes to `on_error`, or is skipped with a warning.
        Results hold their pixels only with `keep_pictures`. `every` takes one in so many, and `track` gives objects
        ids. A live source gives its newest frame, unless `all_frames` is set, and once lost is tried for `reconnect`
        seconds. Other options are those of a call.
        """
        query = self._query(threshold, nms, classes, tile, overlap, agnostic)

        def detect(picture: Source) -> Detections:
            return self._detect_streamed(query, keep_pictures, from_bgr(picture) if bgr else picture, name_of(picture))

        pace, frame_jobs = Pace(every, all_frames, reconnect), partial(self._frame_jobs, query, keep_pictures)
        results = self._stream(stream_jobs(source, pace, detect, frame_jobs), source, on_error)
        if not track:
            return results
        from darknet_py.predict.tracking import tracking

        return tracking(results)

    def _check_purpose(self, network: Network) -> None:
        if not network.heads:
            raise DarknetError(
                f"{network.cfg.path} has no [yolo], [region] or [detection] section, so it finds no boxes; "
                "for a classifier, use `classify` or dn.Classifier"
            )

    def _query(
        self, threshold: float, nms: float, classes: ClassFilter, tile: TileSize, overlap: float, agnostic: bool
    ) -> _Query:
        check_thresholds(threshold=threshold, nms=nms)
        size = self.size if tile is True else as_size(tile, "tile") if tile else None
        if not 0 <= overlap <= 0.75 or (size and min(size) < _SMALLEST_TILE):
            raise DarknetError(f"tiles need {_SMALLEST_TILE} pixels a side or more, and an overlap from 0 to 0.75")
        return _Query(
            threshold, nms, None if classes is None else class_ids(self.names, classes), size, overlap, agnostic
        )

    def _frame_jobs(self, query: _Query, keep: bool, video: Video) -> FrameJobs:
        state = None

        def job_for(frame: Frame, pixels: Array, is_alone: bool) -> Callable[[], Detections]:
            nonlocal state
            if query.tile or not self.network.states:
                return partial(self._detect_streamed, query, keep, pixels, video.name, frame, is_alone)
            (inference,), state = self._infer([self._prepare(pixels)], state)  # Each frame needs the last one's.
            found = self._result(self._decode_and_suppress(inference, query), inference.fit, query)
            return partial(replace, found, source=video.name, frame=frame, kept=pixels if keep else None)

        return job_for

    def _detect_streamed(
        self,
        query: _Query,
        keep: bool,
        picture: Source,
        name: str | None,
        frame: Frame | None = None,
        is_alone: bool = False,
    ) -> Detections:
        kept: Array | Image.Image | None = None
        if keep and isinstance(picture, np.ndarray):
            kept = picture
        elif keep and is_tensor(picture):
            kept = cast(Any, picture).numpy(force=True)
        elif keep:  # A grey network's results are drawn in colour.
            kept = picture = read_image(picture, max(3, self.network.input.channels))
        if query.tile:
            found = self._detect_in_tiles(query, picture)
        else:
            fitted = self._prepare(picture, needed_rows_only=True)
            (found,) = self._detect_fitted(query, [fitted], 1 if is_alone else self._workers)
        return replace(found, source=name, frame=frame, kept=kept)

    def _detect_batch(self, query: _Query, sources: Sequence[Source], callers: int) -> list[Detections]:
        inputs = [self._prepare(source, needed_rows_only=name_of(source) is not None) for source in sources]
        found = self._detect_fitted(query, inputs, callers)
        return [
            _with_source(source, each, pixels) for source, each, (pixels, _) in zip(sources, found, inputs, strict=True)
        ]

    def _detect_fitted(self, query: _Query, inputs: Sequence[FittedPicture], callers: int) -> list[Detections]:
        pictures, fits = zip(*inputs, strict=True)
        settled: Sequence[Survivors | None] = [None] * len(inputs)
        if not query.agnostic:
            settled = self.engine.find_boxes(pictures, fits, query.threshold, query.nms)
        left = [each for each, survivors in zip(inputs, settled, strict=True) if survivors is None]
        inferences = iter(self._infer(left, callers=callers)[0] if left else ())
        return [
            self._result(survivors or self._decode_and_suppress(next(inferences), query), fit, query)
            for fit, survivors in zip(fits, settled, strict=True)
        ]

    def _detect_in_tiles(self, query: _Query, source: Source) -> Detections:
        assert query.tile
        pixels = self._read(source)
        tiles = list(tiling.windows((pixels.shape[1], pixels.shape[0]), query.tile, query.overlap))
        pieces = [pixels[top:bottom, left:right] for left, top, right, bottom in tiles]
        found = self._in_batches(pieces, partial(self._detect_batch, query))
        merged = found[0] if len(found) == 1 else tiling.merge(tiles, found, query.nms, query.agnostic)
        return _with_source(source, merged, pixels)

    def _decode_and_suppress(self, inference: Inference, query: _Query) -> Survivors:
        boxes, scores, class_id, _ = self.find_candidates(inference.raw, query.threshold)
        if query.classes is not None:  # Before NMS, so that an unwanted class removes nothing.
            wanted = np.isin(class_id, query.classes)
            boxes, scores, class_id = boxes[wanted], scores[wanted], class_id[wanted]
        fractions, groups = inference.fit.to_fractions(boxes), np.zeros_like(class_id) if query.agnostic else class_id
        kept = suppress(corners(fractions), scores, groups, query.nms, self.network.heads[-1].distance_power)
        return Survivors(fractions[kept], scores[kept], class_id[kept])

    def _result(self, survivors: Survivors, fit: Fit, query: _Query) -> Detections:
        xyxy = corners(survivors.boxes) * np.array(fit.source * 2, np.float32)
        found = Detections(xyxy, survivors.scores, survivors.class_id, fit.source, self.names)
        return found if query.classes is None else found[np.isin(found.class_id, query.classes)]


def check_thresholds(**thresholds: float) -> None:
    for name, value in thresholds.items():
        if not 0 <= value <= 1:
            raise DarknetError(f"{name} is a fraction from 0 to 1, not {value:g}")


def _with_source(source: Source, found: Detections, pixels: Array | None) -> Detections:
    """A file can be read again, so a long list of results need not hold its pixels."""
    name = name_of(source)
    return replace(found, source=name, kept=pixels if isinstance(pixels, np.ndarray) and not name else None)
