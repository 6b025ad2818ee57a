"""Laying out generated Python."""

import ast
import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

LINE = 88
SUM, PRODUCT, POWER, ATOM = range(4)


class PythonExpression(NamedTuple):
    """An expression, and how tightly its outermost operator binds."""

    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def method(signature: str, statements: Sequence[str]) -> str:
    lines = [_wrapped(line, LINE - 8) for statement in statements for line in statement.split("\n")]
    return f"    def {signature}:\n" + textwrap.indent("\n".join(lines), " " * 8)


def _wrapped(statement: str, width: int) -> str:
    """Break a long statement inside its outermost brackets, as a formatter would."""
    if len(statement) <= width:
        return statement
    value = ast.parse(statement).body[0].value  # type: ignore[attr-defined]
    start, parts = f"{statement[: value.col_offset]}(", [statement[value.col_offset :]]
    if isinstance(value, ast.Call) and (value.args or value.keywords):
        start = statement[: value.func.end_col_offset] + "("
        parts = [ast.get_source_segment(statement, part) or "" for part in (*value.args, *value.keywords)]
    body = ", ".join(parts)
    if len(body) > width - 4 and len(parts) > 1:
        body = "".join(f"{part},\n" for part in parts).rstrip()
    filled = (textwrap.fill(line, width - 4, break_long_words=False) for line in body.split("\n"))
    return "\n".join([start, *(textwrap.indent(text, "    ") for text in filled), ")"])


def number(value: float) -> PythonExpression:
    return PythonExpression(f"{value:.8g}".replace("inf", "torch.inf"), ATOM if value >= 0 else PRODUCT)


def literal(buffer: Tensor) -> str:
    return re.sub(
        r"[\d.]+(e-?\d+)?",
        lambda digits: f"{float(digits[0]):.7g}",
        str(buffer.squeeze().tolist() if buffer.numel() > 1 else [buffer.item()]),
    )


def string(text: str) -> str:
    """A literal for any text, in double quotes where that needs no more escapes."""
    literal = repr(text)
    return literal if '"' in text or "'" in text else f'"{literal[1:-1]}"'
