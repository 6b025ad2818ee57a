"""`train`: from a cfg and a data set to weights that Darknet reads."""

import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from darknet_py.classifier import Classifier
from darknet_py.detector import Detector
from darknet_py.engines.base import allowed_cores
from darknet_py.errors import DarknetError
from darknet_py.evaluate import evaluate
from darknet_py.files import StrPath
from darknet_py.model import Model
from darknet_py.names import Names, class_names, names_in
from darknet_py.nn import Darknet
from darknet_py.sections import lower
from darknet_py.streaming import overlapped
from darknet_py.surgery import with_net_keys
from darknet_py.train.allocator import reusing_memory
from darknet_py.train.data import Batch, Examples, check, read_splits
from darknet_py.train.loss import Loss
from darknet_py.train.optimiser import Optimiser
from darknet_py.train.recipe import Reader, Schedule, Updating
from darknet_py.train.run_folder import History, RunFolder, smoothed
from darknet_py.train.start import starting_model
from darknet_py.train.team import Team
from darknet_py.weights import Header

_USUAL_BATCH, _USUAL_SUBDIVISIONS = 64, 8
_SAMPLES_SHOWN = 12
# Checkpoints come as often as they can while taking no more than this share of the time.
_CHECKPOINT_SHARE, _CHECKPOINT_SECONDS = 0.01, 3


@dataclass(frozen=True, kw_only=True)
class Options:
    """`iterations`, `batch`, `subdivisions`, `learning_rate`, `burn_in` and `size` replace the cfg's.

    With `as_darknet`, files are named after the cfg and may be replaced, and weights that are part of the way through
    the cfg's schedule go on from there unless `clear` is set.
    """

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


class Progress(NamedTuple):
    """`score` is mAP@0.5 or top-1 accuracy, if it was measured after this iteration."""

    iteration: int
    iterations: int
    loss: float
    average_loss: float
    rate: float
    images: int
    score: float | None
    model: Darknet


class Result(NamedTuple):
    """`model` has the last weights."""

    model: Darknet
    history: History
    files: RunFolder


def train(
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    data: StrPath,
    output: StrPath,
    on_step: Callable[[Progress], None] = lambda progress: None,
    say: Callable[[str], None] = partial(print, file=sys.stderr),  # noqa: B008
    **options: Any,
) -> Result:
    """Train on a .data file, a list file, a folder or a COCO JSON, and write the results into `output`.

    `options` are those of `Options`. Under `torchrun` the processes share each batch, and only the first reports.
    """
    chosen = Options(**options)
    with closing(Team(chosen.device)) as team, reusing_memory():
        run = _Run(cfg, weights, Path(data), Path(output), chosen, team, say if team.leads else lambda text: None)
        for progress in run.steps():
            if team.leads:
                on_step(progress)
    for parameter in run.model.parameters():
        parameter.requires_grad_()
    return Result(run.model.eval(), run.history, run.files)


class _Run:
    def __init__(
        self,
        cfg: StrPath,
        weights: StrPath | None,
        data: Path,
        output: Path,
        options: Options,
        team: Team,
        say: Callable[[str], None],
    ) -> None:
        self.options, self.team, self.say = options, team, say
        self.files = RunFolder(output, f"{Path(cfg).name.partition('.')[0]}_" if options.as_darknet else "")
        saved = self.files.load_checkpoint() if options.resume else None
        if not (saved or options.as_darknet) and (self.files.best.exists() or self.files.last.exists()):
            raise DarknetError(f"{output} holds the weights of another run; resume it, or choose another output")
        if saved:
            self.options = options = replace(
                options, **{k: v for k, v in saved["settings"].items() if getattr(options, k) is None}
            )
        self.threads = options.threads or max(1, allowed_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
        torch.set_num_threads(self.threads)
        seed = team.leaders(secrets.randbits(31) if options.seed is None else options.seed % 2**63)
        self.history = History(**saved["history"]) if saved else History(seed)

        names = options.names or names_in(data)
        start = starting_model(
            cfg, weights, names, options.dialect, self.history.seed, (lambda text: None) if saved else say
        )
        start = self._resized(start)
        self.names, reader = class_names(start, start.names), Reader(start.network)
        self.schedule = self._schedule(reader.schedule())
        self._choose_start(start.header.seen, is_resumed=bool(saved))
        start = replace(start, header=Header.fresh(start.network.dialect), weights_path=None)
        start = replace(
            start, network=lower(start.network.cfg, replace(start.network.conventions, transposed_matrices=False))
        )
        self.model = Darknet(start).to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.loss = Loss(self.model, reader)
        self.optimiser = Optimiser(
            self.model, self.schedule, [reader.read(Updating, layer) for layer in start.network.layers]
        )
        training, validation = read_splits(data, start.network, self.names)
        self.validation = validation or training
        self.examples = Examples(training, start.network, reader.augmentation(), self.history.seed)
        self.period = max(
            1, min(max(100, 4 * len(training.samples) // self.schedule.batch), self.schedule.max_batches // 8)
        )
        if saved:
            self._restore(saved)

        if unhonoured := reader.unhonoured():
            say(f"These keys are not honoured: {', '.join(unhonoured)}")
        if team.leads:
            for title, split in (("Training", training), ("Validation", validation)):
                say(f"{title}: {'; '.join(check(split, self.names, self.threads)) if split else 'on the training set'}")
            self.files.save_description(start, [start.network.cfg.path, data])
            self.files.save_samples(self.examples.batch(range(_SAMPLES_SHOWN), start.network.size), self.names)

    def steps(self) -> Iterator[Progress]:
        history, last, due = self.history, self.schedule.max_batches, 0.0
        if history.iteration >= last:
            self.say(f"The run has done its {last} iterations; give more to go on.")
            return
        self.say(
            f"Iterations {history.iteration + 1} to {last}, of {self.schedule.batch} pictures, on {self.team.device}."
        )
        due = self._checkpoint()
        with ThreadPoolExecutor(self.threads) as pool, closing(overlapped(self._batches(pool), workers=1)) as batches:
            for iteration in range(history.iteration + 1, last + 1):
                loss = self._step(iteration, (next(batches).result() for _ in self._shares(iteration)))
                history.losses.append(loss)
                self.model.header = replace(self.model.header, seen=iteration * self.schedule.batch)
                score = (
                    self._validate()
                    if self.team.leads and (iteration == last or iteration % self.period == 0)
                    else None
                )
                if score is not None or time.monotonic() > due:
                    due = self._checkpoint()
                average, rate = smoothed(history.losses[-100:])[-1], self.schedule.rate(iteration)
                yield Progress(iteration, last, loss, average, rate, self.model.header.seen, score, self.model)

    # Setting up

    def _resized(self, model: Model) -> Model:
        if self.options.size is None:
            return model
        model.network.shapes(self.options.size)
        return replace(
            model, network=with_net_keys(model.network, width=self.options.size[0], height=self.options.size[1])
        )

    def _schedule(self, schedule: Schedule) -> Schedule:
        options = self.options
        for name in ("iterations", "batch", "subdivisions", "learning_rate", "threads"):
            if (value := getattr(options, name)) is not None and not value > 0:
                raise DarknetError(f"{name} must be above 0, not {value}")
        if options.batch is None and schedule.batch == 1:
            self.say(f"batch=1 is a cfg's setting for inference; training with {_USUAL_BATCH}.")
            schedule = replace(schedule, batch=_USUAL_BATCH, subdivisions=_USUAL_SUBDIVISIONS)
        if options.batch:  # As many pictures at once as the cfg has, at most.
            at_once = max(_USUAL_SUBDIVISIONS * (schedule.batch == 1), schedule.batch // schedule.subdivisions)
            schedule = replace(schedule, batch=options.batch, subdivisions=-(-options.batch // at_once))
        if not (options.iterations or schedule.max_batches):
            raise DarknetError("the cfg has no max_batches; give the number of iterations")
        schedule = schedule.lasting(options.iterations) if options.iterations else schedule
        given = {name: getattr(options, name) for name in ("subdivisions", "learning_rate", "burn_in")}
        schedule = replace(schedule, **{name: value for name, value in given.items() if value is not None})
        if schedule.batch < self.team.size:
            raise DarknetError(f"{self.team.size} processes cannot share a batch of {schedule.batch}")
        return schedule

    def _choose_start(self, seen: int, is_resumed: bool) -> None:
        done = seen // self.schedule.batch
        if self.options.as_darknet and not (self.options.clear or is_resumed) and done < self.schedule.max_batches:
            self.history.start = done
        elif seen and not is_resumed:
            self.say(f"The weights have seen {seen:,} pictures; the schedule starts anew.")

    def _restore(self, saved: dict[str, Any]) -> None:
        try:
            self.model.load_state_dict(saved["model"])
            self.optimiser.load_state_dict(saved["optimiser"])
        except (RuntimeError, ValueError) as error:
            raise DarknetError(f"{self.files.checkpoint} belongs to another network") from error

    # Iterating

    def _shares(self, iteration: int) -> list[list[int]]:
        """The numbers of this process's examples, by mini-batch."""
        batch, team = self.schedule.batch, self.team
        own = np.arange((iteration - 1) * batch, iteration * batch)[team.rank :: team.size]
        return [
            part.tolist() for part in np.array_split(own, min(len(own), -(-self.schedule.subdivisions // team.size)))
        ]

    def _batches(self, pool: ThreadPoolExecutor) -> Iterator[Callable[[], Batch]]:
        for iteration in range(self.history.iteration + 1, self.schedule.max_batches + 1):
            size = self.examples.size_at(iteration, self.schedule.max_batches)
            yield from (partial(self.examples.batch, numbers, size, pool.map) for numbers in self._shares(iteration))

    def _step(self, iteration: int, batches: Iterator[Batch]) -> float:
        model, total = self.model, torch.zeros(1, device=self.team.device)
        self.optimiser.begin(iteration)
        torch.manual_seed(hash((self.history.seed, iteration, self.team.rank)))  # For dropout.
        for pixels, labels in batches:
            x = torch.from_numpy(pixels).to(self.team.device).permute(0, 3, 1, 2) / 255
            model.reset_state()
            targets = labels if model.heads else np.stack(labels)
            loss = self.loss(
                model(x, raw=True), targets, size=(x.shape[3], x.shape[2]), seen=iteration * self.schedule.batch
            )
            loss = loss * len(x) / self.schedule.batch
            if loss.requires_grad:
                loss.backward()  # type: ignore[no-untyped-call]
            total += loss.detach()
        if self.team.size > 1:
            statistics = [buffer.div_(self.team.size) for name, buffer in model.named_buffers() if ".running_" in name]
            self.team.add_up([total, *statistics, *(p.grad for p in model.parameters() if p.grad is not None)])
        if not isfinite(total.item()):
            raise self._diverged(iteration)
        self.optimiser.step()
        return total.item()

    def _validate(self) -> float:
        self._check_weights()
        settings: dict[str, Any] = {"names": self.names, "device": str(self.team.device), "threads": self.threads}
        if self.model.heads:
            score = evaluate(Detector(self.model, **settings), self.validation).map
        else:
            samples = self.validation.samples
            rankings = Classifier(self.model, **settings)([sample.image for sample in samples], top=1)
            score = float(np.mean([r.class_id[0] == s.labels[0, 0] for r, s in zip(rankings, samples, strict=True)]))
        if score >= (self.history.best or 0):
            self.model.save_weights(self.files.best)
        self.history.scores.append((self.history.iteration, score))
        self.files.save_chart(self.history, self.schedule.max_batches, "mAP@0.5" if self.model.heads else "accuracy")
        return score

    def _checkpoint(self) -> float:
        """Returns when the next is due."""
        start = time.monotonic()
        if self.team.leads:
            self._check_weights()
            keys = ("iterations", "batch", "subdivisions", "learning_rate", "burn_in", "size")
            settings = {key: getattr(self.options, key) for key in keys}
            self.files.save_checkpoint(self.model, self.optimiser.state_dict(), self.history, settings)
        return start + max(_CHECKPOINT_SECONDS, (time.monotonic() - start) / _CHECKPOINT_SHARE)

    def _check_weights(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.model.state_dict().values()):
            raise self._diverged(self.history.iteration)

    def _diverged(self, iteration: int) -> DarknetError:
        return DarknetError(
            f"the loss became NaN or infinite at iteration {iteration}; {self.files.last} has the last good weights. "
            "Try a lower learning rate or a longer burn-in"
        )
