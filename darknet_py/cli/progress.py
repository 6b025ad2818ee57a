"""A progress bar for a loop over results."""

import sys
from collections.abc import Iterable, Iterator

from darknet_py.results import Detections


def progress_bar(results: Iterable[Detections], total: int | None) -> Iterator[Detections]:
    """Only on a terminal. `total` counts a video as one, until its first frame tells its length."""
    if not sys.stderr.isatty():
        yield from results
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=" pictures", leave=False, delay=0.3, dynamic_ncols=True) as bar:
        for found in results:
            if bar.total and found.frame and found.frame.number == 0:
                bar.total = found.frame.total and bar.total + found.frame.total - 1
            bar.update()
            yield found


def say(text: str) -> None:
    """Print a result at once, above the progress bar if there is one."""
    if "tqdm" in sys.modules and sys.stdout.isatty():
        sys.modules["tqdm"].tqdm.write(text)
    else:
        print(text, flush=True)
