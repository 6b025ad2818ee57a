"""Help with a mistyped word."""

from collections.abc import Collection
from difflib import get_close_matches


def suggestion(word: str, choices: Collection[str]) -> str:
    """The closest of `choices` as a question, or else all of them."""
    close = get_close_matches(word, choices, n=1, cutoff=0.8)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(sorted(choices))}."
