"""Which dialect a cfg and its weights are in."""

from darknet_py.cfg import Cfg
from darknet_py.sections.activations import ACTIVATIONS
from darknet_py.sections.dialects import ALEXEYAB, PJREDDIE, dialect_named
from darknet_py.sections.keys import needs_alexeyab
from darknet_py.sections.registry import KINDS
from darknet_py.weights.checkpoint import Checkpoint, Guess
from darknet_py.weights.file import WeightsFile

_PORT_OF_SECTION = {
    **dict.fromkeys(("implicit_add", "implicit_mul", "shift_channels", "control_channels"), "wongkinyiu"),
    **dict.fromkeys(("depthwise", "se"), "spurslipu"),
}


def choose_dialect(cfg: Cfg, file: WeightsFile | Checkpoint | None, given: str | None) -> Guess:
    if given is not None:
        return Guess(dialect_named(given).name, "it was asked for")
    guess = port_of(cfg)
    if isinstance(file, Checkpoint):
        guess = file.guess(guess)
    if guess:
        return guess
    if isinstance(file, WeightsFile) and file.header.dialect:
        return Guess(file.header.dialect, "the weights have that fork's version")
    if needs_alexeyab(cfg):
        return Guess(ALEXEYAB.name, "the cfg uses something that only that fork has")
    return Guess(PJREDDIE.name, "neither the cfg nor the weights point to another")


def port_of(cfg: Cfg) -> Guess | None:
    """If the cfg has something that only a PyTorch port reads. A section that the user has registered is theirs."""
    for section in cfg.sections:
        activation = section.options.get("activation")
        if section.kind == "se" and "filters" not in section.options:
            continue  # Other repositories have an [se] with reduction=, and compute it in their own way.
        if section.kind in _PORT_OF_SECTION and section.kind not in KINDS:
            return Guess(_PORT_OF_SECTION[section.kind], f"the cfg has [{section.kind}]")
        if section.kind == "reorg" and not section.options:
            return Guess("wongkinyiu", "the cfg has a [reorg] without keys")
        if activation and activation.value == "h_swish" and "h_swish" not in ACTIVATIONS:
            return Guess("spurslipu", "the cfg has activation=h_swish")
    if "route_lhalf" not in KINDS and any(section.kind == "route_lhalf" for section in cfg.sections):
        return Guess("ultralytics", "the cfg has [route_lhalf]", "wongkinyiu")
    return None
