"""The files that hold arrays. `Header` is defined here, because pickled models name it so."""

import struct
from dataclasses import dataclass

from darknet_py.sections.dialects import DIALECTS, dialect_named


@dataclass(frozen=True)
class Header:
    """`seen` counts the images trained on. It takes 8 bytes if `wide`, else 4."""

    version: tuple[int, int, int]
    seen: int = 0
    wide: bool = True

    @classmethod
    def fresh(cls, dialect: str) -> "Header":
        return cls(dialect_named(dialect).header_version)

    @property
    def dialect(self) -> str | None:
        """The fork that writes this version. Older versions come from either."""
        forks = (dialect for dialect in DIALECTS if not dialect.is_port)
        return next((fork.name for fork in forks if fork.header_version == self.version), None)

    @property
    def transposed(self) -> bool:
        return max(self.version[:2]) > 1000

    def __bytes__(self) -> bytes:
        return struct.pack("<3iQ" if self.wide else "<3iI", *self.version, self.seen)
