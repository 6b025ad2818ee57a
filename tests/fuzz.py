"""Search for inputs that crash a reader of readers.py: python -m tests.fuzz READER [libFuzzer's options]

It needs `pip install atheris`, runs for ten minutes, and saves what it finds under build/fuzz.
"""

import os
import random
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["darknet_py"]):
    from darknet_py import DarknetError
    from tests import readers

_NUMBERS = b"0 1 2 3 -1 -2 7 64 1024 16384 99999 2147483647 -2147483647 .5 -.5 1e-40 1e9 1e400 NaN null [] 1,1".split()
_LEAVES_THE_FOLDER = re.compile(rb'[="]\s*[/\\]|\.\.')


def mutate(content, largest, seed):
    """Random bytes seldom make another valid line, so most changes are to whole lines and numbers."""
    choose, lines = random.Random(seed), content.split(b"\n")
    at, numbers = choose.randrange(len(lines)), list(re.finditer(rb"-?[0-9.]+", content))
    match choose.randrange(5):
        case 0 if numbers:
            number = choose.choice(numbers)
            return (content[: number.start()] + choose.choice(_NUMBERS) + content[number.end() :])[:largest]
        case 1 | 2:
            other = choose.choice(seeds).split(b"\n")
            start = choose.randrange(len(other))
            lines[at : at + choose.randrange(2)] = other[start : start + choose.choice([0, 1, 1, 1, 6])]
            return b"\n".join(lines)[:largest]
    return atheris.Mutate(content, largest)


def attempt(content):
    if reader is readers.weights or not _LEAVES_THE_FOLDER.search(content):
        with suppress(DarknetError):
            reader(content)


if __name__ == "__main__":
    name, *options = sys.argv[1:]
    reader = getattr(readers, name)
    seeds = readers.seeds()[reader]
    Path("build/fuzz", name, "inputs").mkdir(parents=True, exist_ok=True)
    os.chdir(Path("build/fuzz", name))
    readers.write_neighbours()
    for number, seed in enumerate(seeds):
        Path(f"inputs/{number}").write_bytes(seed)
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", RuntimeWarning)
    arguments = [sys.argv[0], "inputs", "-max_total_time=600", "-timeout=10", "-max_len=4096", *options]
    atheris.Setup(arguments, attempt, custom_mutator=mutate)
    atheris.Fuzz()
