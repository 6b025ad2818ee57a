"""`train`: from a cfg and a data set to weights that Darknet reads."""

import secrets
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from darknet_py.classifier import Classifier
from darknet_py.detector import Detector
from darknet_py.engines.pytorch import torch_threads
from darknet_py.evaluate import evaluate
from darknet_py.model import Model, assemble
from darknet_py.model.names import Names, class_names
from darknet_py.nn import Darknet
from darknet_py.support.cores import allowed_cores
from darknet_py.support.errors import DarknetError, DarknetWarning, WeightsError, is_out_of_memory
from darknet_py.support.files import StrPath
from darknet_py.support.streaming import overlapped, parallel_map
from darknet_py.train.data import Batch, Examples, check
from darknet_py.train.loss import Loss
from darknet_py.train.optimiser import Optimiser
from darknet_py.train.options import TrainOptions
from darknet_py.train.process_group import ProcessGroup
from darknet_py.train.recipe import RecipeReader, Updating
from darknet_py.train.run_folder import History, RunFolder, smoothed
from darknet_py.train.splits import DarknetSplits, Splits
from darknet_py.train.start import as_trained, starting_model
from darknet_py.weights.file import WeightsFile

_FEWEST_SCORES = 8
_SAME_SCORE = 1e-4
_SAMPLES_SHOWN = 12
_DARKNET_FIRST_SAVE = 100
_NO_VALIDATION = (
    "there is no validation set, so scores are on the training set, and will be too good. --valid gives one"
)
# Checkpoints come as often as they can while taking no more than this share of the time.
_CHECKPOINT_SHARE, _CHECKPOINT_SECONDS = 0.01, 3


def _ignore(anything: object) -> None:
    pass


def _to_stderr(text: str) -> None:
    print(text, file=sys.stderr)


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
    has_validation: bool


def train(
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    data: StrPath,
    output: StrPath,
    on_step: Callable[[Progress], None] = _ignore,
    say: Callable[[str], None] = _to_stderr,
    valid: StrPath | None = None,
    names: Names | None = None,
    iterations: int | None = None,
    batch: int | None = None,
    subdivisions: int | None = None,
    learning_rate: float | None = None,
    burn_in: int | None = None,
    size: tuple[int, int] | None = None,
    seed: int | None = None,
    resume: bool = False,
    device: str = "auto",
    threads: int | None = None,
    dialect: str | None = None,
    as_darknet: bool = False,
    clear: bool = False,
) -> Result:
    """Train on a data set, and write the results into `output`.

    `TrainOptions` explains the keywords. Under `torchrun` the processes share each batch, and only the first reports.
    """
    chosen = TrainOptions(
        valid=valid,
        names=names,
        iterations=iterations,
        batch=batch,
        subdivisions=subdivisions,
        learning_rate=learning_rate,
        burn_in=burn_in,
        size=size,
        seed=seed,
        resume=resume,
        device=device,
        threads=threads,
        dialect=dialect,
        as_darknet=as_darknet,
        clear=clear,
    )
    with closing(ProcessGroup(chosen.device)) as group:
        run = _Run(cfg, weights, Path(data), Path(output), chosen, group, say if group.is_main else _ignore)
        if group.is_main:
            run.begin()
        with torch_threads(run.threads), closing(run.optimiser), closing(run.steps()) as steps:
            for progress in steps:
                if group.is_main:
                    on_step(progress)
    for parameter in run.model.parameters():
        parameter.requires_grad_()
    return Result(run.model.eval(), run.history, run.files, run.has_validation)


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """For dropout, which takes no generator of its own. The host program's random numbers go on afterwards."""
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    before = generator.get_state()
    try:
        generator.manual_seed(seed)
        yield
    finally:
        generator.set_state(before)


class _Run:
    def __init__(
        self,
        cfg: StrPath,
        weights: StrPath | None,
        data: Path,
        output: Path,
        options: TrainOptions,
        group: ProcessGroup,
        say: Callable[[str], None],
    ) -> None:
        self.options, self.group, self.say = options, group, say
        saved = self._open_folder(output, cfg)
        options = self.options
        self.threads = options.threads or max(1, allowed_cores() // group.local_size)
        seed = group.broadcast(secrets.randbits(31) if options.seed is None else options.seed % 2**63)
        self.to_beat = 0.0
        self.history = History(**saved["history"]) if saved else History(seed)

        splits = DarknetSplits(data, say) if options.as_darknet else Splits(data, options.valid)
        names = options.names or (self.files.names if saved and self.files.names.exists() else None)
        start = starting_model(
            cfg, weights, names, splits, options.dialect, self.history.seed, _ignore if saved else say
        )
        seen, start = start.header.seen, as_trained(start, options.size)
        network, reader = start.network, RecipeReader(start.network)
        self.names = class_names(start, start.names)
        if group.is_main:
            goes_on = bool(saved) or (options.as_darknet and self.files.holds(weights))
            self.files.check(start, [network.cfg.path, data], goes_on)
        self.schedule = options.applied_to(reader.schedule(), say)
        if self.schedule.batch < group.size:
            raise DarknetError(f"{group.size} processes cannot share a batch of {self.schedule.batch}")

        self.model = Darknet(start).to(group.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.loss = Loss(self.model, reader)
        layers = [reader.read(Updating, layer) for layer in network.layers]
        self.optimiser = Optimiser(self.model, self.schedule, layers)
        if saved:
            self._restore(saved)
        else:
            self._choose_start(seen)
        self.model.header = replace(start.header, seen=self.history.iteration * self.schedule.batch)
        # A command that was started by mistake must not cost the weights of the last run.
        wait = _DARKNET_FIRST_SAVE if options.as_darknet and self.files.last.exists() else 0
        self.first_save = min(self.history.iteration + wait, self.schedule.max_batches)

        training, validation = splits.read(bool(network.heads), self.names)
        self.validation, self.has_validation = validation or training, validation is not None
        self.examples = Examples(training, network, reader.augmentation(), self.history.seed)
        usual_period = max(100, 4 * len(training.samples) // self.schedule.batch)
        # Scoring four pictures takes less time than training on one, so a short run is not mostly scoring.
        shortest_period = max(1, len(self.validation.samples) // (4 * self.schedule.batch))
        self.period = max(shortest_period, min(usual_period, self.schedule.max_batches // _FEWEST_SCORES))
        self._start, self._reader, self._is_resumed = start, reader, bool(saved)
        self._splits = {"Training": training, "Validation": validation}

    def begin(self) -> None:
        """Check the data, say what it holds, and write the first files."""
        self._reader.report(self.say)
        for title, split in self._splits.items():
            facts = "; ".join(check(split, self.names, self.threads)) if split else _NO_VALIDATION
            self.say(f"{title}: {facts}")
        self.files.save_description(self._start)
        self.files.save_samples(self.examples.batch(range(_SAMPLES_SHOWN), self.model.network.size), self.names)
        if self._is_resumed or self.history.start:
            self._rank_earlier_best()

    def steps(self) -> Generator[Progress, None, None]:
        history, last = self.history, self.schedule.max_batches
        if history.iteration >= last:
            self.say(f"The run has done its {last} iterations; give more to go on.")
            return
        self.say(
            f"Iterations {history.iteration + 1} to {last}, of {self.schedule.batch} pictures, on {self.group.device}."
        )
        due = self._checkpoint()
        with closing(overlapped(self._batches(), workers=1)) as batches:
            for iteration in range(history.iteration + 1, last + 1):
                try:
                    with _seeded(hash((history.seed, iteration, self.group.rank)), self.group.device):
                        loss = self._step(iteration, (next(batches).result() for _ in self._shares(iteration)))
                except (MemoryError, RuntimeError) as error:
                    if not is_out_of_memory(error):
                        raise
                    at_once = len(self._shares(iteration)[0])
                    raise DarknetError(
                        f"out of memory with {at_once} pictures at once; use more subdivisions"
                    ) from error
                history.losses.append(loss)
                self.model.header = replace(self.model.header, seen=iteration * self.schedule.batch)
                is_scored = self.group.is_main and (iteration == last or iteration % self.period == 0)
                score = self._validate() if is_scored else None
                if score is not None or time.monotonic() > due:
                    due = self._checkpoint()
                average, rate = smoothed(history.losses[-100:])[-1], self.schedule.rate(iteration)
                yield Progress(iteration, last, loss, average, rate, self.model.header.seen, score, self.model)

    # Setting up

    def _open_folder(self, folder: Path, cfg: StrPath) -> dict[str, Any] | None:
        """Returns the checkpoint to resume from."""
        options = self.options
        self.files = RunFolder(folder, f"{Path(cfg).name.partition('.')[0]}_" if options.as_darknet else "")
        if options.resume:
            saved = self.files.load_checkpoint()
            self.options = options.with_defaults(saved["settings"])
            return saved
        if not options.as_darknet and (self.files.best.exists() or self.files.last.exists()):
            raise DarknetError(f"{folder} holds the weights of another run; resume it, or choose another output")
        return None

    def _choose_start(self, seen: int) -> None:
        done = seen // self.schedule.batch
        if self.options.as_darknet and not self.options.clear and done < self.schedule.max_batches:
            self.history.start = done
        elif seen:
            self.say(f"The weights have seen {seen:,} pictures; the schedule starts anew.")

    def _rank_earlier_best(self) -> None:
        """A run that goes on replaces its best weights only with ones that are better on today's data."""
        history = self.history
        with suppress(WeightsError), warnings.catch_warnings(action="ignore", category=DarknetWarning):
            best = assemble(self.model.network.cfg, WeightsFile(self.files.best), self.model.network.dialect)
            self.to_beat = self._score(best)
            if history.best is None or abs(self.to_beat - history.best) > _SAME_SCORE:
                self.say(f"The best weights so far score {self.to_beat:.4f} on this data.")
                history.scores = [(history.iteration, self.to_beat)]

    def _restore(self, saved: dict[str, Any]) -> None:
        try:
            self.model.load_state_dict(saved["model"])
            self.optimiser.load_state_dict(saved["optimiser"])
        except (RuntimeError, ValueError) as error:
            raise DarknetError(f"{self.files.checkpoint} belongs to another network") from error

    # Iterating

    def _shares(self, iteration: int) -> list[list[int]]:
        """The numbers of this process's examples, by mini-batch."""
        batch, group = self.schedule.batch, self.group
        own = np.arange((iteration - 1) * batch, iteration * batch)[group.rank :: group.size]
        return [
            part.tolist() for part in np.array_split(own, min(len(own), -(-self.schedule.subdivisions // group.size)))
        ]

    def _batches(self) -> Iterator[Callable[[], Batch]]:
        each = partial(parallel_map, workers=self.threads)
        for iteration in range(self.history.iteration + 1, self.schedule.max_batches + 1):
            size = self.examples.size_at(iteration, self.schedule.max_batches)
            yield from (partial(self.examples.batch, numbers, size, each) for numbers in self._shares(iteration))

    def _step(self, iteration: int, batches: Iterator[Batch]) -> float:
        model, total = self.model, torch.zeros(1, device=self.group.device)
        self.optimiser.begin(iteration)
        for pixels, labels in batches:
            x = torch.from_numpy(pixels).to(self.group.device).permute(0, 3, 1, 2) / 255
            model.reset_state()
            targets = labels if model.heads else np.stack(labels)
            loss = self.loss(
                model(x, raw=True), targets, size=(x.shape[3], x.shape[2]), seen=iteration * self.schedule.batch
            )
            loss = loss * len(x) / self.schedule.batch
            if loss.requires_grad:
                loss.backward()  # type: ignore[no-untyped-call]
            total += loss.detach()
        if self.group.size > 1:
            statistics = [buffer.div_(self.group.size) for name, buffer in model.named_buffers() if ".running_" in name]
            self.group.all_reduce([total, *statistics, *(p.grad for p in model.parameters() if p.grad is not None)])
        if not isfinite(total.item()):
            raise self._diverged(iteration)
        self.optimiser.step()
        return total.item()

    def _validate(self) -> float:
        self._check_weights()
        score = self._score(self.model)
        if score >= self.to_beat:
            self.to_beat = score
            self.model.save_weights(self.files.best)
        self.history.scores.append((self.history.iteration, score))
        self.files.save_chart(self.history, self.schedule.max_batches, "mAP@0.5" if self.model.heads else "accuracy")
        return score

    def _score(self, model: Darknet | Model) -> float:
        settings: dict[str, Any] = {"names": self.names, "device": str(self.group.device), "threads": self.threads}
        if self.group.device.type == "cuda":  # The GPU engine would record its graphs again for each score.
            settings["engine"] = "torch"
        if self.model.heads:
            return evaluate(Detector(model, **settings), self.validation).map
        samples = self.validation.samples
        rankings = Classifier(model, **settings)([sample.image for sample in samples], top=1)
        return float(np.mean([r.class_id[0] == s.labels[0, 0] for r, s in zip(rankings, samples, strict=True)]))

    def _checkpoint(self) -> float:
        """Returns when the next is due."""
        start = time.monotonic()
        if self.group.is_main and self.history.iteration >= self.first_save:
            self._check_weights()
            self.files.save_checkpoint(self.model, self.optimiser.state_dict(), self.history, self.options.overrides)
        return start + max(_CHECKPOINT_SECONDS, (time.monotonic() - start) / _CHECKPOINT_SHARE)

    def _check_weights(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.model.state_dict().values()):
            raise self._diverged(self.history.iteration)

    def _diverged(self, iteration: int) -> DarknetError:
        return DarknetError(
            f"the loss became NaN or infinite at iteration {iteration}; {self.files.last} has the last good weights. "
            "Try a lower learning rate or a longer burn-in"
        )
