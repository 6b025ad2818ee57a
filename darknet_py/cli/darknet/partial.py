from argparse import Namespace

from darknet_py.cli.operands import split_model, trained_model
from darknet_py.model.surgery import write_partial
from darknet_py.support.errors import DarknetError


def run(args: Namespace) -> int:
    cfg, weights, rest = split_model(args.operands[:-2] or args.operands)
    if rest or len(args.operands) < 3 or not args.operands[-1].isdecimal():
        raise DarknetError(f"expected CFG WEIGHTS OUTPUT N, not {' '.join(args.operands)}")
    output, layers = args.operands[-2:]
    write_partial(trained_model(cfg, weights, args.dialect), output, int(layers))
    print(f"wrote {output}")
    return 0
