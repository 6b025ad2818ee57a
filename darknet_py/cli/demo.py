from argparse import Namespace

from darknet_py import zoo
from darknet_py.cli import detect
from darknet_py.cli.arguments import parse
from darknet_py.support.urls import without_secrets


def run(args: Namespace) -> int:
    pictures = args.operands or [str(zoo.DEMO_PICTURE)]
    print(without_secrets(f"darknet-py detect {zoo.DEMO} {' '.join(pictures)}"))
    return detect.run(parse(["detect", zoo.DEMO, *pictures]))
