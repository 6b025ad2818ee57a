"""Choosing each convolution's method by timing, once for each card, and remembering the choice on disk."""

import contextvars
import hashlib
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import torch
import triton

from darknet_py.engines.device.capture import Recorder
from darknet_py.engines.device.fused.convolution import Convolution, Tiling
from darknet_py.engines.device.fused.launch import Launch, card_of
from darknet_py.engines.device.fused.tiles import MOST_SPLIT_TILES, shortlist
from darknet_py.support.cores import allowed_cores
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import cache_folder
from darknet_py.support.writing import write_text

# A tile for our kernel, or None for cuDNN.
Method = Tiling | None

_LAUNCHES_PER_TIMING, _TIMINGS = 6, 3
# Loading cuDNN slows every later start, so it has to win clearly.
_CUDNN_HANDICAP = 1.05


class Tuner:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._card = recorder, card_of(recorder.device)
        self._arrivals = torch.zeros(MOST_SPLIT_TILES, dtype=torch.int32, device=recorder.device)
        sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
        setting = repr((self._card, torch.__version__, triton.__version__, sources))
        self._path = cache_folder() / "gpu" / f"{hashlib.sha256(setting.encode()).hexdigest()[:32]}.json"
        self._methods, self._has_news = self._load(), False

    def run(self, step: Launch | Convolution) -> None:
        if isinstance(step, Convolution):
            if (key := step.key) not in self._methods:
                self._methods[key], self._has_news = self._fastest(step), True
            self._work(step, self._methods[key])()
        else:
            step()

    def compile(self, step: Launch | Convolution) -> None:
        """Compile all that `run` may launch."""
        if isinstance(step, Convolution):
            for method in [self._methods[step.key]] if step.key in self._methods else self._candidates(step):
                if method:
                    step.with_triton(method, self._arrivals).compile()
                else:
                    step.after_cudnn(step.product_like()).compile()
        else:
            step.compile()

    def save(self) -> None:
        if self._has_news:
            self._has_news = False
            with suppress(DarknetError):  # The cache may be read-only.
                write_text(self._path, json.dumps(self._load() | self._methods))

    def _load(self) -> dict[str, Method]:
        try:
            return {key: Tiling(*tile) if tile else None for key, tile in json.loads(self._path.read_text()).items()}
        except (OSError, ValueError):
            return {}

    def _candidates(self, convolution: Convolution) -> list[Method]:
        return [*shortlist(convolution, self._card), None]

    def _fastest(self, convolution: Convolution) -> Method:
        candidates = self._candidates(convolution)
        if self._recorder.device.type != "cuda":
            return candidates[0]
        seconds = {}
        for method in candidates:
            with suppress(triton.OutOfResources):
                seconds[method] = self._time(self._work(convolution, method)) * (1 if method else _CUDNN_HANDICAP)
        return min(seconds, key=seconds.__getitem__)

    def _work(self, convolution: Convolution, method: Method) -> Callable[[], None]:
        return convolution.with_triton(method, self._arrivals) if method else convolution.with_cudnn

    def _time(self, work: Callable[[], object]) -> float:
        """In a CUDA graph, since a launch from Python takes longer than most kernels."""
        work()
        replay = self._recorder.record(lambda: [work() for _ in range(_LAUNCHES_PER_TIMING)])
        marks = []
        for _ in range(_TIMINGS + 1):
            replay()
            marks.append(torch.cuda.Event(enable_timing=True))  # type: ignore[no-untyped-call]
            marks[-1].record()
        marks[-1].synchronize()
        return float(min(start.elapsed_time(end) for start, end in pairwise(marks))) / 1000 / _LAUNCHES_PER_TIMING


def compiling_in_parallel(work: Callable[[], object]) -> None:
    """Run `work`, whose kernels compile on other threads, and wait for them. Any error shows at the launch."""

    def run() -> None:
        with ThreadPoolExecutor(allowed_cores()) as pool, triton.AsyncCompileMode(pool, ignore_errors=True):
            work()

    with suppress(RuntimeError):  # The pool takes no work after the main thread has ended.
        contextvars.copy_context().run(run)  # Triton stays in that mode if `work` raises.
