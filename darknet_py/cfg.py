"""Cfg text as sections with line numbers, and its values as Darknet's C code reads them."""

import io
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from darknet_py.support import limits
from darknet_py.support.errors import CfgError
from darknet_py.support.files import StrPath, reporting
from darknet_py.support.spelling import suggestion

_COMMENT = re.compile(r"[#;].*")
# Like atoi and atof, take the longest prefix that is a number.
_INTEGER = re.compile(r"[+-]?\d+", re.ASCII)
_FLOAT = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_INT_MAX = 2**31 - 1


@dataclass(frozen=True)
class Option:
    """One `key=value` line, with its white space deleted and its letter case kept."""

    key: str
    value: str
    comment: str
    line: int


@dataclass(frozen=True)
class Section:
    """A `[kind]` line and the options below it, by lower-case key."""

    header: str
    line: int
    options: dict[str, Option] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return self.header[1:].partition("]")[0].lower()


@dataclass(frozen=True)
class Note:
    """A reason to look again at a line that was accepted."""

    line: int
    message: str


@dataclass(frozen=True)
class Cfg:
    """`text` is the file as it was saved. `attachments` gathers the text of the files that it names."""

    path: Path
    text: str
    sections: tuple[Section, ...]
    notes: tuple[Note, ...]
    attachments: dict[str, str] = field(default_factory=dict)


def read_cfg(path: StrPath) -> Cfg:
    # Comments come in any encoding. The escapes keep their bytes.
    with reporting(path, CfgError), open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
        return parse_cfg(file.read(limits.CFG_BYTES + 1), Path(path))


def parse_cfg(text: str, path: Path, last_key_wins: bool = False) -> Cfg:
    """Split `text` into sections. `path` is for messages, and for finding the files that the cfg names."""
    _refuse_other_files(text, path)
    sections: list[Section] = []
    notes: list[Note] = []
    for number, spaced in enumerate(lines_of(text), start=1):
        line = "".join(spaced.replace("\ufeff", "").split())
        code = _COMMENT.sub("", line)
        if not code:
            continue
        if code.startswith("["):
            if not code.endswith("]"):
                raise CfgError(f"{path}:{number}: expected [section] alone on its line, found {spaced.strip()!r}")
            sections.append(Section(line, number))
            continue
        if not sections:
            raise CfgError(f"{path}:{number}: a cfg starts with [net], found {spaced.strip()[:60]!r}")
        key, equals, value = code.partition("=")
        option = Option(key, value, line[len(code) :], number)
        if equals and not value:
            notes.append(Note(number, f"{key}= has no value, so the line is ignored"))
        elif last_key_wins and key.lower() in sections[-1].options:
            sections[-1].options[key.lower()] = option
            notes.append(Note(number, f"{key} is set twice; as in the PyTorch ports, this value wins"))
        elif (first := sections[-1].options.setdefault(key.lower(), option)) is not option:
            notes.append(Note(number, f"{key} is set twice; as in Darknet, {key}={first.value} above wins"))
        elif re.search(r"\d\s+\d", _COMMENT.sub("", spaced)):
            notes.append(Note(number, f"Darknet joins numbers with only a space between; does {key}= lack a comma?"))
    if not sections:
        raise CfgError(f"{path}: no sections; a cfg starts with [net]")
    if len(sections) - 1 > limits.LAYERS:
        raise CfgError(f"{path}:{sections[limits.LAYERS + 1].line}: more than the limit of {limits.LAYERS} layers")
    return Cfg(path, text, tuple(sections), tuple(notes))


def lines_of(text: str) -> list[str]:
    """With their endings. `str.splitlines` would also break at characters that comments can hold."""
    return io.StringIO(text, newline="").readlines()


def _refuse_other_files(text: str, path: Path) -> None:
    if "[\0n\0e\0t" in text:
        raise CfgError(f"{path}: UTF-16 text, which Darknet cannot read either; save it as UTF-8")
    if "\0" in text:
        raise CfgError(
            f"{path}: a binary file, not a cfg in UTF-8. Are the arguments swapped? The order is CFG WEIGHTS"
        )
    if text.lstrip("\ufeff \t\r\n").startswith("<"):
        raise CfgError(f"{path}:1: an HTML page, not a cfg; download the raw file")
    if len(text) > limits.CFG_BYTES:
        raise CfgError(f"{path}: longer than the limit of {limits.CFG_BYTES:,} characters for a cfg")


def edited(cfg: Cfg, edits: Mapping[tuple[int, str], int | str | None]) -> Cfg:
    """Set each (layer, key) to its value. None makes the line a comment."""
    lines = lines_of(cfg.text)
    for (layer, key), value in edits.items():
        section = cfg.sections[layer + 1]
        if option := section.options.get(key):
            line = lines[option.line - 1]
            lines[option.line - 1] = (
                f"# {line}" if value is None else re.sub(r"(=\s*)[^#;\r\n]*[^\s#;]", rf"\g<1>{value}", line, count=1)
            )
        elif value is not None:
            lines[section.line - 1] = f"{lines[section.line - 1].rstrip()}\n{key}={value}\n"
    return replace(parse_cfg("".join(lines), cfg.path), attachments=cfg.attachments)


class KeyReader:
    """Typed reading of one section. It remembers which keys were asked for, so that the rest can be reported."""

    def __init__(self, path: Path, section: Section, notes: list[Note]) -> None:
        self.path = path
        self.section = section
        self.asked: set[str] = set()
        self._notes = notes

    def __contains__(self, key: str) -> bool:
        return key in self.section.options

    def error(self, message: str, key: str = "") -> CfgError:
        """An error at the line of `key`, or else of the section."""
        return CfgError(f"{self.path}:{self._line(key)}: [{self.section.kind}] {message}")

    def warn(self, message: str, key: str = "") -> None:
        self._notes.append(Note(self._line(key), f"[{self.section.kind}] {message}"))

    def text(self, key: str, default: str = "") -> str:
        option = self._find(key)
        if option and option.comment:
            self.warn(f"Darknet would take the comment after {key}={option.value} for part of the value", key)
        return option.value if option else default

    def word(self, key: str, default: str) -> str:
        """A name, in lower case."""
        written = self.text(key, default)
        if written != written.lower():
            self.warn(f"Darknet would not know {key}={written}; it is read as {written.lower()}", key)
        return written.lower()

    def choice(self, key: str, default: str, choices: Collection[str]) -> str:
        word = self.word(key, default)
        if word not in choices:
            raise self.error(f"unknown {key}={word}. {suggestion(word, choices)}", key)
        return word

    def integer(self, key: str, default: int, low: int = 1, high: int = _INT_MAX) -> int:
        """A whole number, which must be in `low..high` if the cfg gives it."""
        value = int(self._scalar(key, default, _INTEGER))
        if key in self and not low <= value <= high:
            raise self.error(f"{key}={value} is outside the limits, {low} to {high:,}", key)
        return value

    def flag(self, key: str) -> bool:
        return self._scalar(key, 0, _INTEGER) != 0

    def number(self, key: str, default: float) -> float:
        return self._scalar(key, default, _FLOAT)

    def integers(self, key: str) -> list[int]:
        return [int(item) for item in self._list(key, _INTEGER)]

    def numbers(self, key: str) -> list[float]:
        return self._list(key, _FLOAT)

    def _line(self, key: str) -> int:
        return self.section.options.get(key, self.section).line

    def _find(self, key: str) -> Option | None:
        self.asked.add(key)
        option = self.section.options.get(key)
        if option and not option.value:
            self.warn(f"{key} has no '=value', so its default applies", key)
            return None
        if option and option.key != key:
            self.warn(f"Darknet would ignore {option.key}=; it is read as {key}=", key)
        return option

    def _scalar(self, key: str, default: float, pattern: re.Pattern[str]) -> float:
        option = self._find(key)
        if option is None:
            return default
        if re.search(r"\d,\d", option.value):
            raise self.error(f"{key}={option.value} must be one number, with a point if it has decimals", key)
        return self._convert(key, option.value, pattern)

    def _list(self, key: str, pattern: re.Pattern[str]) -> list[float]:
        option = self._find(key)
        if option is None:
            return []
        if "," in option.comment:
            self.warn(f"Darknet may count the commas in the comment after {key}= as more items", key)
        items = option.value.split(",")
        if len(items) > limits.LIST_ITEMS:
            raise self.error(f"{key}= has more than the limit of {limits.LIST_ITEMS} items", key)
        return [self._convert(key, item, pattern) for item in items]

    def _convert(self, key: str, text: str, pattern: re.Pattern[str]) -> float:
        prefix = pattern.match(text)
        if prefix is None:
            self.warn(f"{key}= has {repr(text) if text else 'an empty item'}, which Darknet reads as 0", key)
            return 0.0
        if abs(value := float(prefix[0])) > _INT_MAX:
            raise self.error(f"{key}={text[:30]} is past the limit of {_INT_MAX:,}", key)
        return value
