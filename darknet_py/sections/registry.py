"""The table of section kinds."""

from collections.abc import Callable
from dataclasses import dataclass

from darknet_py.graph import Value
from darknet_py.sections.builder import Builder

Definition = Callable[[Builder], Value]


@dataclass(frozen=True)
class SectionKind:
    spellings: tuple[str, ...]
    define: Definition
    inert: frozenset[str]


KINDS: dict[str, SectionKind] = {}


def register_section(*names: str, inert: str = "") -> Callable[[Definition], Definition]:
    """Decorate a function that reads a section's keys and returns its output.

    `names` are the kind and its aliases. `inert` lists, with spaces between, the keys that have no effect on
    inference. A kind that exists already is refused, so that no cfg changes its meaning.
    """

    def register(define: Definition) -> Definition:
        if taken := [name for name in names if name.lower() in KINDS]:
            raise ValueError(f"the section kind [{taken[0]}] is already registered")
        KINDS.update(dict.fromkeys(map(str.lower, names), SectionKind(names, define, frozenset(inert.split()))))
        return define

    return register
