"""The training keys of a cfg, as records. They are read only for training, so a fault in them never stops inference."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np

from darknet_py.cfg import KeyReader, Note
from darknet_py.network import Layer, Network
from darknet_py.sections import keys
from darknet_py.sections.dialects import dialect_named

T = TypeVar("T")

_POLICIES = ("constant", "step", "steps", "exp", "poly", "sigmoid", "random", "sgdr")
# They tune Darknet's memory, display or tracking, or nothing at all.
_HARMLESS = frozenset(
    "seen max_epochs optimized_memory workspace_size_limit_mb use_cuda_graph cudnn_half loss_scale max_chart_loss "
    "show_details beta1 absolute sqrt log type stream wait_stream dontload dontloadscales "
    "track_history_size sim_thresh dets_for_track dets_for_show track_ciou_norm jitter resize random max".split()
)


@dataclass(frozen=True)
class Schedule:
    """Fields have the names and defaults of Darknet's keys, here and below."""

    batch: int = 1
    subdivisions: int = 1
    max_batches: int = 0
    learning_rate: float = 0.001
    momentum: float = 0.9
    decay: float = 0.0001
    adam: bool = False
    b1: float = 0.9
    b2: float = 0.999
    eps: float = 1e-6
    burn_in: int = 0
    power: float = 4.0
    policy: str = "constant"
    step: int = 1
    scale: float = 1.0
    steps: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    gamma: float = 1.0
    learning_rate_min: float = 1e-5
    sgdr_cycle: int = 0
    sgdr_mult: int = 2

    def rate(self, iteration: int) -> float:
        """For the update that completes `iteration`, counted from 1 (get_current_rate)."""
        full = self.learning_rate
        if iteration < self.burn_in:
            return full * math.pow(iteration / self.burn_in, self.power)
        match self.policy:
            case "step":
                return full * self.scale ** (iteration // max(1, self.step))
            case "steps":
                passed = takewhile(lambda pair: pair[0] <= iteration, zip(self.steps, self.scales, strict=True))
                return full * math.prod(scale for _, scale in passed)
            case "exp":
                return full * self.gamma**iteration
            case "poly":
                return full * math.pow(max(0, 1 - iteration / self.max_batches), self.power)
            case "sigmoid":
                return full / (1 + math.exp(min(700, self.gamma * (iteration - self.step))))
            case "random":
                return full * math.pow(np.random.default_rng(iteration).random(), self.power)
            case "sgdr":
                start, length = 0, self.sgdr_cycle or self.max_batches
                while start + length < iteration:
                    start, length = start + length, length * max(1, self.sgdr_mult)
                lowest = self.learning_rate_min
                return lowest + (full - lowest) * (1 + math.cos(math.pi * (iteration - start) / length)) / 2
        return full

    @property
    def overflows(self) -> bool:
        multiplies = self.policy in ("step", "steps", "exp")
        try:
            return multiplies and not math.isfinite(replace(self, burn_in=0).rate(self.max_batches))
        except OverflowError:
            return True

    def lasting(self, iterations: int) -> "Schedule":
        """The same course of rates, stretched or squeezed."""
        ratio = iterations / self.max_batches if self.max_batches else 1
        return replace(
            self,
            max_batches=iterations,
            burn_in=math.ceil(self.burn_in * ratio),
            steps=tuple(round(step * ratio) for step in self.steps),
            step=max(1, round(self.step * ratio)),
            sgdr_cycle=math.ceil(self.sgdr_cycle * ratio),
            gamma=math.pow(self.gamma, 1 / ratio) if self.policy == "exp" else self.gamma / ratio,
        )


@dataclass(frozen=True)
class Augmentation:
    flip: bool = True
    hue: float = 0.0
    saturation: float = 1.0
    exposure: float = 1.0
    mixup: bool = False
    mosaic: bool = False


@dataclass(frozen=True)
class DetectorAugmentation(Augmentation):
    """The last four come from the last head."""

    mosaic_bound: bool = False
    resize_step: int = 32
    jitter: float = 0.2
    resize: float = 1.0
    random: float = 0.0
    max: int = 200


@dataclass(frozen=True)
class ClassifierAugmentation(Augmentation):
    cutmix: bool = False
    angle: float = 0.0
    aspect: float = 1.0
    min_crop: int = 0
    max_crop: int = 0


@dataclass(frozen=True)
class Updating:
    """How one layer learns."""

    learning_rate: float = 1.0
    stopbackward: int = 0
    onlyforward: bool = False
    train_only_bn: bool = False
    dont_update: int = 0
    burnin_update: int = 0
    clip: float = 0.0


class RecipeReader:
    """Reads records from a network's sections, and knows afterwards which training keys none of them took."""

    def __init__(self, network: Network) -> None:
        self._notes: list[Note] = []
        self._network = network
        self._sections = [KeyReader(network.cfg.path, section, self._notes) for section in network.cfg.sections]

    def options(self, layer: Layer | None = None) -> KeyReader:
        """Those of `layer`, or of [net]."""
        return self._sections[layer.index + 1 if layer else 0]

    def read(self, record: type[T], layer: Layer | None = None) -> T:
        options, values = self.options(layer), dict[str, Any]()
        for field in fields(record):  # type: ignore[arg-type]
            if field.name in options:
                values[field.name] = _value(options, field.name, field.default)
        return record(**values)

    def schedule(self) -> Schedule:
        schedule, net = self.read(Schedule), self.options()
        net.choice("policy", "constant", _POLICIES)
        if schedule.policy == "steps" and (not schedule.steps or len(schedule.scales) < len(schedule.steps)):
            raise net.error("policy=steps needs steps=, and one of scales= for each", "policy")
        if not 1 <= schedule.subdivisions <= schedule.batch:
            raise net.error(f"subdivisions must be from 1 to batch={schedule.batch}", "subdivisions")
        schedule = replace(schedule, scales=schedule.scales[: len(schedule.steps)])
        if min(schedule.scales, default=0) < 0:
            raise net.error("scales cannot be negative", "scales")
        if schedule.overflows:
            raise net.error(f"policy={schedule.policy} makes the learning rate infinite before max_batches", "policy")
        return schedule

    def augmentation(self) -> DetectorAugmentation | ClassifierAugmentation:
        heads = [layer for layer in self._network.layers if layer.head]
        if not heads:
            return self.read(ClassifierAugmentation)
        last = self.read(DetectorAugmentation, heads[-1])
        if last.jitter >= 0.5 or last.resize <= 0:
            raise self.options(heads[-1]).error("jitter must be under 0.5, and resize above 0", "jitter")
        return replace(
            self.read(DetectorAugmentation), jitter=last.jitter, resize=last.resize, random=last.random, max=last.max
        )

    def report(self, say: Callable[[str], None]) -> None:
        """Tell of doubtful values, and of the keys that no record took. One that is set to 0 asks for nothing."""
        for note in dict.fromkeys(self._notes):
            say(f"{self._network.cfg.path}:{note.line}: {note.message}")
        if unread := list(dict.fromkeys(self._unread())):
            say(f"These keys are not honoured: {', '.join(unread)}")

    def _unread(self) -> Iterator[str]:
        kinds = dialect_named(self._network.dialect).kinds
        for index, options in enumerate(self._sections):
            inert = kinds[options.section.kind].inert | keys.ANY_LAYER if index else keys.NET
            for key, option in options.section.options.items():
                if key in inert - _HARMLESS - options.asked and option.value.strip("0."):
                    yield f"{key}={option.value}"


def _value(options: KeyReader, key: str, default: object) -> object:
    match default:
        case bool():
            return options.flag(key)
        case int():
            return options.integer(key, default, low=-1 if key == "classfix" else 0)
        case str():
            return options.word(key, default)
        case tuple():
            return tuple(options.numbers(key))
    if (number := options.number(key, 0)) < 0:
        raise options.error(f"{key} cannot be negative", key)
    return number
