"""Pictures in, boxes out, as AlexeyAB's `detector test` finds them."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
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
from darknet_py.pictures.images import Source, is_tensor, read_image
from darknet_py.pictures.resize import Fit, Size, as_size
from darknet_py.predict import tiling
from darknet_py.predict.candidates import CandidateFinder
from darknet_py.predict.predictor import Inference, Input, OnError, Predictor, held, name_of, refuse
from darknet_py.results import Detections, Frame
from darknet_py.sources import Sources, Video, expand
from darknet_py.support.arrays import Array
from darknet_py.support.errors import DarknetError, ImageError
from darknet_py.support.files import StrPath

if TYPE_CHECKING:
    from darknet_py.nn import Darknet

_SMALLEST_TILE = 16


class _Search(NamedTuple):
    threshold: float
    nms: float
    classes: list[int] | None
    tile: Size | None
    overlap: float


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

    def _start(self, *arguments: Any) -> None:
        super()._start(*arguments)
        self._find_candidates = CandidateFinder(self.network, self.size)

    @overload
    def __call__(self, source: Source, threshold: float = ..., nms: float = ..., **options: Any) -> Detections: ...

    @overload
    def __call__(
        self, source: list[Source], threshold: float = ..., nms: float = ..., **options: Any
    ) -> list[Detections]: ...

    def __call__(
        self, source: Source | list[Source], threshold: float = 0.25, nms: float = 0.45, **options: Any
    ) -> Detections | list[Detections]:
        """Find the objects in a path, bytes, a PIL image or an RGB uint8 array; or in each of a list of them.

        A detection scores more than `threshold`, and overlaps no better one of its class by more than `nms`.
        `classes` lists the names or numbers to keep. With `tile`, True or a size in pixels, a large picture is also
        searched in pieces that share `overlap` of their width.
        """
        if not isinstance(source, list | tuple):
            return self([source], threshold, nms, **options)[0]
        search = self._search(threshold, nms, **options)
        if search.tile:
            return [self._in_tiles(search, each) for each in source]
        return self._in_batches(source, partial(self._detect, search))

    def stream(
        self,
        source: Sources,
        threshold: float = 0.25,
        nms: float = 0.45,
        *,
        keep_pictures: bool = False,
        on_error: OnError | None = None,
        **options: Any,
    ) -> Generator[Detections, None, None]:
        """The detections of each picture or frame, in order, while later ones are read and run.

        `source` is a folder, a glob, a list file, a video, a stream's URL, a camera's number, or an iterable of
        these and of pictures. A member that cannot be read goes to `on_error`, or is skipped with a warning.
        Results hold their pixels only with `keep_pictures`. Other options are those of a call.
        """
        search = self._search(threshold, nms, **options)
        return self._stream(self._jobs(source, search, keep_pictures), source, on_error)

    def _check_purpose(self, network: Network) -> None:
        if not network.heads:
            raise DarknetError(
                f"{network.cfg.path} has no [yolo], [region] or [detection] section, so it finds no boxes; "
                "for a classifier, use `classify` or dn.Classifier"
            )

    def _search(
        self,
        threshold: float,
        nms: float,
        classes: Iterable[str | int] | str | int | None = None,
        tile: bool | int | Size | None = None,
        overlap: float = 0.25,
    ) -> _Search:
        check_thresholds(threshold=threshold, nms=nms)
        size = self.size if tile is True else as_size(tile, "tile") if tile else None
        if not 0 <= overlap <= 0.75 or (size and min(size) < _SMALLEST_TILE):
            raise DarknetError(f"tiles need {_SMALLEST_TILE} pixels a side or more, and an overlap from 0 to 0.75")
        return _Search(threshold, nms, None if classes is None else class_ids(self.names, classes), size, overlap)

    def _jobs(self, source: Sources, search: _Search, keep: bool) -> Iterator[Callable[[], Detections]]:
        for item in expand(source):
            if not isinstance(item, Video):
                yield partial(self._find, search, keep, held(item), name_of(item))
                continue
            try:
                yield from self._frame_jobs(item, search, keep)
            except ImageError as error:
                yield partial(refuse, error)

    def _frame_jobs(self, video: Video, search: _Search, keep: bool) -> Iterator[Callable[[], Detections]]:
        from darknet_py.sources.video import read_frames

        state = None
        for frame, pixels in read_frames(video):
            if search.tile or not self.network.states:
                yield partial(self._find, search, keep, pixels, video.name, frame)
                continue
            (inference,), state = self._infer([self._prepare(pixels)], state)  # Each frame needs the last one's.
            found = self._result(self._survivors(inference, search), inference.fit, search)
            yield partial(replace, found, source=video.name, frame=frame, kept=pixels if keep else None)

    def _find(
        self, search: _Search, keep: bool, picture: Source, name: str | None, frame: Frame | None = None
    ) -> Detections:
        kept: Array | Image.Image | None = None
        if keep and isinstance(picture, np.ndarray):
            kept = picture
        elif keep and is_tensor(picture):
            kept = cast(Any, picture).numpy(force=True)
        elif keep:  # A grey network's results are drawn in colour.
            kept = picture = read_image(picture, max(3, self.network.input.channels))
        if search.tile:
            found = self._in_tiles(search, picture)
        else:
            (found,) = self._detect_in(search, [self._prepare(picture, thin=True)], self._workers)
        return replace(found, source=name, frame=frame, kept=kept)

    def _detect(self, search: _Search, sources: Sequence[Source], callers: int) -> list[Detections]:
        inputs = [self._prepare(source, thin=name_of(source) is not None) for source in sources]
        found = self._detect_in(search, inputs, callers)
        return [_from(source, each, pixels) for source, each, (pixels, _) in zip(sources, found, inputs, strict=True)]

    def _detect_in(self, search: _Search, inputs: Sequence[Input], callers: int) -> list[Detections]:
        pictures, fits = zip(*inputs, strict=True)
        settled = self.engine.find_boxes(pictures, fits, search.threshold, search.nms)
        left = [each for each, survivors in zip(inputs, settled, strict=True) if survivors is None]
        inferences = iter(self._infer(left, callers=callers)[0] if left else ())
        return [
            self._result(survivors or self._survivors(next(inferences), search), fit, search)
            for fit, survivors in zip(fits, settled, strict=True)
        ]

    def _in_tiles(self, search: _Search, source: Source) -> Detections:
        assert search.tile
        pixels = self._read(source)
        tiles = list(tiling.windows((pixels.shape[1], pixels.shape[0]), search.tile, search.overlap))
        pieces = [pixels[top:bottom, left:right] for left, top, right, bottom in tiles]
        found = self._in_batches(pieces, partial(self._detect, search))
        return _from(source, found[0] if len(found) == 1 else tiling.merge(tiles, found, search.nms), pixels)

    def _survivors(self, inference: Inference, search: _Search) -> Survivors:
        boxes, scores, class_id, _ = self._find_candidates(inference.raw, search.threshold)
        fractions = inference.fit.to_fractions(boxes)
        kept = suppress(corners(fractions), scores, class_id, search.nms, self.network.heads[-1].distance_power)
        return Survivors(fractions[kept], scores[kept], class_id[kept])

    def _result(self, survivors: Survivors, fit: Fit, search: _Search) -> Detections:
        xyxy = corners(survivors.boxes) * np.array(fit.source * 2, np.float32)
        found = Detections(xyxy, survivors.scores, survivors.class_id, fit.source, self.names)
        return found if search.classes is None else found[np.isin(found.class_id, search.classes)]


def check_thresholds(**thresholds: float) -> None:
    for name, value in thresholds.items():
        if not 0 <= value <= 1:
            raise DarknetError(f"{name} is a fraction from 0 to 1, not {value:g}")


def _from(source: Source, found: Detections, pixels: Array | None) -> Detections:
    """A file can be read again, so a long list of results need not hold its pixels."""
    name = name_of(source)
    return replace(found, source=name, kept=pixels if isinstance(pixels, np.ndarray) and not name else None)
