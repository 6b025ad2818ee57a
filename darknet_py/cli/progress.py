"""A progress bar for a loop over results, and a summary of each video."""

import sys
import time
from collections import Counter
from collections.abc import Generator, Iterable

from darknet_py.results import Detections


def progress_bar(results: Iterable[Detections], total: int | None, every: int = 1) -> Generator[Detections, None, None]:
    """Only on a terminal. `total` counts a video as one, until its first frame tells its length."""
    if not sys.stderr.isatty():
        yield from results
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=" pictures", leave=False, delay=0.3, dynamic_ncols=True) as bar:
        for found in results:
            if bar.total and found.frame and found.frame.is_first:
                bar.total = found.frame.total and bar.total + (found.frame.total - 1) // every
            if found.frame:
                skipped = f", {found.frame.skipped} frames skipped" * (found.frame.skipped > 0)
                bar.set_postfix_str(f"{len(found)} objects{skipped}", refresh=False)
            bar.update()
            yield found


class VideoSummary:
    """Prints a line on standard error as each video ends."""

    def __init__(self) -> None:
        self._last: Detections | None = None
        self._counts, self._start = Counter[str](), 0.0
        self._end = 0.0
        self._highest_id = 0

    def add(self, found: Detections) -> None:
        if not found.frame or found.frame.is_first:
            self.close()
        if found.frame:
            self._last, self._start = found, time.perf_counter() if found.frame.is_first else self._start
            self._end = time.perf_counter()
            if found.tracker_id is not None:  # Ids count upwards, so the higher ones are new objects.
                is_new = found.tracker_id > self._highest_id
                self._highest_id = found.tracker_id.max(initial=self._highest_id)
                found = found[is_new]
            self._counts.update(found.names[class_id] for class_id in found.class_id)

    def close(self) -> None:
        if (last := self._last) is not None and last.frame:
            frames, seconds = last.frame.number + 1 - last.frame.skipped, self._end - self._start
            rate = f" at {(frames - 1) / seconds:.1f} a second" if seconds > 0.1 else ""
            counts = ", ".join(f"{count} {name}" for name, count in self._counts.most_common()) or "none"
            what = "detections" if last.tracker_id is None else "tracks"
            print(
                f"{last.source}: {frames} frames{rate}, {last.frame.skipped} skipped; {what}: {counts}", file=sys.stderr
            )
        self._last, self._counts = None, Counter()


def say(text: str) -> None:
    """Print a result at once, above the progress bar if there is one."""
    if "tqdm" in sys.modules and sys.stdout.isatty():
        sys.modules["tqdm"].tqdm.write(text)
    else:
        print(text, flush=True)
