"""The known models: their packaged cfgs, class names and official weights."""

import hashlib
import os
import sys
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from darknet_py.heads import Yolo
from darknet_py.network import Network
from darknet_py.support.errors import DarknetError, WeightsError
from darknet_py.support.files import StrPath, cache_folder, reporting
from darknet_py.support.spelling import suggestion
from darknet_py.support.writing import replacing

_PACKAGE = Path(__file__).parent
# A wheel has the checkout's cfg/, weights/ and examples/ inside the package.
_ROOT = _PACKAGE / "known" if (_PACKAGE / "known").is_dir() else _PACKAGE.parent
FOLDER = _ROOT / "cfg"
DEMO = "shapes"
DEMO_PICTURE = _ROOT / "examples" / f"{DEMO}.jpg"
_CONNECT_SECONDS, _READ_SECONDS = 3, 30
_ATTEMPTS = 3


@dataclass(frozen=True)
class Official:
    """A published weights file. `layers` is set for a backbone, and `names` for any other."""

    name: str
    cfg: str
    sha256: str
    urls: list[str]
    size: int | None = None
    names: str | None = None
    layers: int | None = None

    @property
    def file_name(self) -> str:
        return self.name if self.layers else f"{self.name}.weights"

    @property
    def cfg_path(self) -> Path:
        return FOLDER / f"{self.cfg}.cfg"

    def looks_like(self, path: Path) -> bool:
        return path.name == self.file_name and self.size in (None, path.stat().st_size)

    def is_content_of(self, path: Path) -> bool:
        if path.stat().st_size != self.size and not self.looks_like(path):
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


@cache
def catalogue() -> dict[str, Official]:
    entries = tomllib.loads((FOLDER / "weights.toml").read_text(encoding="utf-8"))
    return {name: Official(**{"name": name, "cfg": name, **entry}) for name, entry in entries.items()}


def with_size(size: int) -> Official | None:
    return next((official for official in catalogue().values() if official.size == size), None)


def packaged_cfg(name: StrPath) -> Path | None:
    """The cfg that `name` stands for, unless it is the path of a file."""
    if not isinstance(name, str) or Path(name).is_file():
        return None
    stem = catalogue()[name].cfg if name in catalogue() else name
    return next((path for path in FOLDER.glob("*.cfg") if path.stem == stem), None)


def refuse_unknown_name(cfg: StrPath) -> None:
    if isinstance(cfg, str) and Path(cfg).stem == cfg and not os.path.exists(cfg):
        raise DarknetError(f"{cfg} is neither a file nor a known model. {suggestion(cfg, catalogue())}")


def resolve(cfg: StrPath, weights: StrPath | None) -> tuple[StrPath, StrPath | None]:
    """Replace a known model's name with its cfg and, unless there are others, its official weights."""
    packaged = packaged_cfg(cfg)
    if packaged is None:
        refuse_unknown_name(cfg)
    elif weights is None and cfg == DEMO:
        weights = _ROOT / "weights" / f"{DEMO}.weights"
    elif weights is None and str(cfg) in catalogue():
        weights = download(str(cfg))
    return packaged or cfg, weights


def identify(network: Network, weights: Path) -> Official | None:
    """The official model that these weights are."""
    if not weights.is_file():
        return None
    for official in catalogue().values():
        # Our cfg with the official file's name and size is proof enough, and spares hashing it at every start.
        if official.looks_like(weights) and network.cfg.text.split() == official.cfg_path.read_text("utf-8").split():
            return official
        if official.is_content_of(weights):
            return official
    return None


def mask_advice(network: Network, weights: Path) -> str | None:
    """The official yolov3-tiny weights were trained with another mask than the forks' cfgs have."""
    official, layer = catalogue()["yolov3-tiny"], network.layers[-1]
    other_mask = isinstance(layer.head, Yolo) and layer.head.mask != (1, 2, 3)
    if other_mask and weights.is_file() and (official.looks_like(weights) or official.is_content_of(weights)):
        return (
            f"{network.cfg.path}:{layer.line}: the official yolov3-tiny weights were trained with mask=1,2,3 in this "
            "[yolo]. With the cfg's mask, which is used, small boxes get the wrong size"
        )
    return None


def download(name: str, folder: StrPath | None = None) -> Path:
    """The path of a known model's weights in `folder`, or else in the cache; fetched if they are not there."""
    if name not in catalogue():
        raise DarknetError(f"no official weights are known for {name}. {suggestion(name, catalogue())}")
    official = catalogue()[name]
    target = Path(cache_folder() / "weights" if folder is None else folder) / official.file_name
    with reporting(target, WeightsError):
        if target.exists():
            if official.looks_like(target) if folder is None else official.is_content_of(target):
                return target
            if folder is not None:
                raise WeightsError(f"{target} exists and is not the official file; move it away first")
    _fetch(official, target)
    return target


def _fetch(official: Official, target: Path) -> None:
    import pooch

    downloader = pooch.HTTPDownloader(
        progressbar=True,
        chunk_size=1 << 20,
        timeout=(_CONNECT_SECONDS, _READ_SECONDS),
        headers={"User-Agent": "darknet-py"},  # data.pjreddie.com refuses anonymous clients.
    )
    failures = []
    for url in official.urls:
        print(f"Downloading {url} to {target}", file=sys.stderr)
        try:
            with replacing(target, sync=True) as scratch:
                _download(downloader, url, scratch, official.sha256)
        except _Unavailable as reason:
            failures.append(f"{url}: {reason}")
        else:
            return
    raise WeightsError("\n  ".join([f"cannot download {official.name}; save one of these as {target}:", *failures]))


class _Unavailable(Exception):
    """A mirror did not give the file."""


def _download(downloader: Callable[[str, str, None], None], url: str, path: Path, sha256: str) -> None:
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            downloader(url, str(path), None)
            break
        except OSError as error:
            response = getattr(error, "response", None)
            # The disk's errors have a number, and a refusal has a response. The rest are broken connections.
            if attempt == _ATTEMPTS or response is not None or isinstance(error.errno, int):
                raise _Unavailable(error.strerror or getattr(response, "reason", type(error).__name__)) from error
            print("The connection failed; trying again", file=sys.stderr)
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            raise _Unavailable("wrong checksum")
