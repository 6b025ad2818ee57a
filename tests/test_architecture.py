"""Imports run one way, through the layers that docs/architecture.md lists."""

import ast
import re
from collections import Counter

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "darknet_py"
pytestmark = pytest.mark.skipif(not PACKAGE.is_dir(), reason="reads the source, which this copy lacks")
# `model.export(path)` is public, and an export is checked against that very model.
UPWARD = {("nn", "export")}


def imports():
    """Pairs of the package's top-level parts, wherever in a file the import stands."""
    parts = {path.stem for path in PACKAGE.iterdir()}
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("darknet_py") and not own.startswith("_"):
                names = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                yield from ((own, name) for name in names if name in parts - {own})


def test_each_part_imports_only_parts_listed_before_it():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), re.MULTILINE)
    order = re.findall(r"`(\w+)(?:/|\.py)`", " ".join(rows))
    assert sorted(order) == sorted(path.stem for path in PACKAGE.glob("[!_]*") if path.suffix in ("", ".py"))
    assert {pair for pair in imports() if order.index(pair[0]) < order.index(pair[1])} == UPWARD


def test_no_two_public_classes_share_a_name():
    ours = (path for path in PACKAGE.rglob("*.py") if path.parent.name != "opencv")  # It must use OpenCV's names.
    sources = (path.read_text(encoding="utf-8") for path in ours)
    names = Counter(node.name for text in sources for node in ast.parse(text).body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
