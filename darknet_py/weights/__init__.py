"""The files that hold arrays. `Header` is defined here, because pickled models name it so."""

import struct
from dataclasses import dataclass

from darknet_py.network import Dialect

_REVISIONS: dict[Dialect, int] = {"pjreddie": 0, "alexeyab": 5}


@dataclass(frozen=True)
class Header:
    """`seen` counts the images trained on. It takes 8 bytes if `wide`, else 4."""

    version: tuple[int, int, int]
    seen: int = 0
    wide: bool = True

    @classmethod
    def fresh(cls, dialect: Dialect) -> "Header":
        return cls((0, 2, _REVISIONS[dialect]))

    @property
    def dialect(self) -> Dialect | None:
        """The fork that writes this version. Older versions come from either."""
        return next((name for name, revision in _REVISIONS.items() if self.version == (0, 2, revision)), None)

    @property
    def transposed(self) -> bool:
        return max(self.version[:2]) > 1000

    def __bytes__(self) -> bytes:
        return struct.pack("<3iQ" if self.wide else "<3iI", *self.version, self.seen)
