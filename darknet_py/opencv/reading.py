"""`readNet` and `readNetFromDarknet`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from darknet_py.cfg import parse_cfg, read_cfg
from darknet_py.model import assemble
from darknet_py.opencv import original
from darknet_py.opencv.net import Net
from darknet_py.support.errors import DarknetError
from darknet_py.weights.file import WeightsFile


def readNetFromDarknet(
    cfgFile: Any = None, darknetModel: Any = None, *, bufferCfg: Any = None, bufferModel: Any = None
) -> Net:
    """From a cfg and its weights, each a path, bytes or a uint8 array. Paths may come in either order."""
    cfg, weights = _given(cfgFile, bufferCfg), _given(darknetModel, bufferModel)
    if _suffix(cfg) == ".weights" or _suffix(weights) == ".cfg":
        cfg, weights = weights, cfg
    with original.raising_cv2_errors():
        if cfg is None:
            raise DarknetError("a Darknet model needs its cfg as well as its weights")
        if _is_path(cfg):
            parsed = read_cfg(cfg)
        else:
            parsed = parse_cfg(bytes(cfg).decode("utf-8", "surrogateescape"), Path("the cfg buffer"))
        if weights is None:
            return Net(replace(assemble(parsed, None), arrays={}))
        model = assemble(
            parsed, WeightsFile(weights) if _is_path(weights) else WeightsFile("the weights buffer", bytes(weights))
        )
        # Each input size reads the arrays again, when the file may have changed or the process may have forked.
        return Net(replace(model, arrays=dict(model.arrays)))


def readNet(*arguments: Any, **keywords: Any) -> Any:
    """`readNet(model, config, framework)` for paths, and `readNet(framework, bufferModel, bufferConfig)`.

    OpenCV reads any format but Darknet's.
    """
    is_from_buffers = "bufferModel" in keywords or (len(arguments) > 1 and not _is_path(arguments[1]))
    names = ("framework", "bufferModel", "bufferConfig") if is_from_buffers else ("model", "config", "framework")
    given = {**dict(zip(names, arguments, strict=False)), **keywords}
    weights, cfg = (_given(*map(given.get, pair)) for pair in (("model", "bufferModel"), ("config", "bufferConfig")))
    if str(given.get("framework")).lower() == "darknet" or is_darknet(weights, cfg):
        return readNetFromDarknet(cfg, weights)
    return original.named("readNet")(*arguments, **keywords)


def is_darknet(*files: object) -> bool:
    return any(_suffix(file) in (".cfg", ".weights") for file in files)


def _given(*choices: Any) -> Any:
    """OpenCV takes an empty string or buffer for one that is left out."""
    return next((each for each in choices if isinstance(each, os.PathLike) or (each is not None and len(each))), None)


def _is_path(file: object) -> bool:
    return file is None or isinstance(file, str | os.PathLike)


def _suffix(file: object) -> str:
    return Path(file).suffix.lower() if isinstance(file, str | os.PathLike) else ""
