from argparse import Namespace

from darknet_py import zoo


def run(args: Namespace) -> int:
    for name in args.operands:
        print(zoo.download(name, args.output))
    return 0
