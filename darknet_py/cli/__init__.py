"""The `darknet-py` command: arguments and printing. Each command imports what it needs when it runs."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from darknet_py.cli.arguments import parse
from darknet_py.support.errors import DarknetError, is_out_of_memory

_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # The last collection would take a tenth of a short run.
    gc.set_threshold(50_000)  # At the default, collections during the imports take 3% of a short run.
    for stream, errors in ((sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):  # Into a pipe, Windows would use a code page that lacks most letters.
            stream.reconfigure(encoding="utf-8", errors=errors)
    args = parse(sys.argv[1:] if argv is None else argv)

    from darknet_py.cli.signals import Stopped, stopping_cleanly  # `--help` need not wait for these.
    from darknet_py.support.extras import needing_torch

    try:
        with stopping_cleanly(), needing_torch(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            warnings.filterwarnings("ignore", "Image size")  # Pillow doubts a picture of half its limit already.
            status: int = import_module(f"darknet_py.cli.{args.module}").run(args)
        sys.stdout.flush()
    except DarknetError as error:
        return report(error)
    except KeyboardInterrupt as stop:
        return 128 + int(stop.args[0]) if isinstance(stop, Stopped) else _INTERRUPTED
    except OSError as error:  # Files report their own errors, so this is from standard output.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return _PIPE_CLOSED if isinstance(error, BrokenPipeError) else report(error)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return report(DarknetError("out of memory; a smaller size or batch needs less"))
    return status


def report(error: Exception) -> int:
    print(f"error: {error}", file=sys.stderr)
    return 1
