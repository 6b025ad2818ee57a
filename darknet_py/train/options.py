"""What a user asks of a training run, beyond its cfg."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from darknet_py.model.names import Names
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import StrPath
from darknet_py.train.recipe import Schedule

_USUAL_BATCH, _USUAL_AT_ONCE = 64, 8
_OVERRIDES = ("iterations", "batch", "subdivisions", "learning_rate", "burn_in", "size")


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """`iterations`, `batch`, `subdivisions`, `learning_rate`, `burn_in` and `size` replace the cfg's.

    `valid` replaces the data's validation set, and `names` its class names.

    With `as_darknet`, files are named after the cfg and may be replaced, and weights that are part of the way through
    the cfg's schedule go on from there unless `clear` is set.
    """

    valid: StrPath | None = None
    names: Names | None = None
    iterations: int | None = None
    batch: int | None = None
    subdivisions: int | None = None
    learning_rate: float | None = None
    burn_in: int | None = None
    size: tuple[int, int] | None = None
    seed: int | None = None
    resume: bool = False
    device: str = "auto"
    threads: int | None = None
    dialect: str | None = None
    as_darknet: bool = False
    clear: bool = False

    def __post_init__(self) -> None:
        for name in ("iterations", "batch", "subdivisions", "learning_rate", "threads"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise DarknetError(f"{name} must be above 0, not {value}")

    @property
    def overrides(self) -> dict[str, Any]:
        """What a checkpoint remembers."""
        return {name: getattr(self, name) for name in _OVERRIDES}

    def with_defaults(self, overrides: Mapping[str, Any]) -> "TrainOptions":
        return replace(self, **{name: value for name, value in overrides.items() if getattr(self, name) is None})

    def applied_to(self, schedule: Schedule, say: Callable[[str], None]) -> Schedule:
        if not (self.iterations or schedule.max_batches):
            raise DarknetError("the cfg has no max_batches; give the number of iterations")
        batch, at_once = schedule.batch, schedule.batch // schedule.subdivisions
        if batch == 1:
            batch, at_once = _USUAL_BATCH, _USUAL_AT_ONCE
            if self.batch is None:
                say(f"batch=1 is a cfg's setting for inference; training with {batch}.")
        if (batch := self.batch or batch) != schedule.batch:
            schedule = replace(schedule, batch=batch, subdivisions=-(-batch // at_once))
        schedule = schedule.lasting(self.iterations) if self.iterations else schedule
        given = {name: getattr(self, name) for name in ("subdivisions", "learning_rate", "burn_in")}
        return replace(schedule, **{name: value for name, value in given.items() if value is not None})
