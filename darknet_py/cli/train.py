import sys
from argparse import Namespace
from typing import Any

from tqdm import tqdm

from darknet_py.cli.allocator import keep_freed_memory
from darknet_py.support.errors import DarknetError
from darknet_py.train.trainer import Progress, train

_OPTIONS = (
    "valid names iterations batch subdivisions learning_rate burn_in size seed resume device threads dialect".split()
)
_LINES_WITHOUT_A_TERMINAL = 50


def run(args: Namespace) -> int:
    if len(args.operands) > 2:
        raise DarknetError(f"expected CFG [WEIGHTS], not {' '.join(args.operands)}")
    keep_freed_memory()
    bars: list[Any] = []

    def show(now: Progress) -> None:
        if not bars:
            bars.append(tqdm(total=now.iterations, initial=now.iteration - 1, disable=None, dynamic_ncols=True))
        status = f"loss {now.average_loss:.4g}, rate {now.rate:.2g}"
        bars[0].set_postfix_str(status, refresh=False)
        bars[0].update()
        if now.score is not None:
            status += f", {'mAP@0.5' if now.model.heads else 'accuracy'} {now.score:.4f}"
        if now.score is not None or (
            bars[0].disable and now.iteration % -(-now.iterations // _LINES_WITHOUT_A_TERMINAL) == 0
        ):
            tqdm.write(f"iteration {now.iteration} of {now.iterations}: {status}")
            sys.stdout.flush()

    try:
        result = train(
            *args.operands, data=args.data, output=args.output, on_step=show, **{k: getattr(args, k) for k in _OPTIONS}
        )
    finally:
        for bar in bars:
            bar.close()
    if bars:
        command = f"darknet-py {'detect' if result.model.heads else 'classify'} {result.files.cfg} {result.files.best}"
        where = "" if result.has_validation else " on the training set, which flatters it"
        print(f"The best score was {result.history.best:.4f}{where}. To use it: {command} PICTURE")
    return 0
