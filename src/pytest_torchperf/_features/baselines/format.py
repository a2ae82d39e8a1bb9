"""The text of a baseline file."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..._model.codec import ShapeError, decode, encode
from ..._model.evidence import Cost
from .entry import Entry, Tests
from .folding import check_extent, group, ungroup
from .layout import text_of

FORMAT = 1
#: GitHub refuses a larger file, and it would hold over ten thousand tests.
MOST_BYTES = 100 * 2**20

_CONFLICT = re.compile(r"^(<{7}|={7}|>{7}|\|{7})", re.MULTILINE)
#: What could follow the last complete value of a file that was cut.
_STUMP = re.compile(r"[\w.+\\-]*[\s\0]*")


class BaselineError(Exception):
    """A baseline that cannot be read or written. The text gives the cause and the cure."""


class NewerFormat(BaselineError):
    """Written by a later release."""


@dataclass(frozen=True)
class _Document:
    format: int
    tests: dict[str, dict[str, list[Entry]]]


def _with_modules(tests: Tests, convert: Callable[[Mapping[str, Cost]], dict[str, Cost]]) -> Tests:
    def converted(entry: Entry) -> Entry:
        work = entry.work and replace(entry.work, modules=convert(entry.work.modules))
        return replace(entry, work=work, times=tuple(sorted(entry.times, key=repr)))

    return {
        test: {
            name: [converted(entry) for entry in sorted(entries, key=lambda each: each.platform)]
            for name, entries in measurements.items()
        }
        for test, measurements in tests.items()
    }


def _tables(tests: Tests) -> Iterator[Mapping[str, Cost]]:
    for measurements in tests.values():
        for entries in measurements.values():
            yield from (entry.work.modules for entry in entries if entry.work)


def dump(tests: Tests) -> bytes:
    """Raises ShapeError for tests that `parse` would refuse for their ranges."""
    grouped = _with_modules(tests, group)
    check_extent(_tables(grouped))
    document = encode(_Document(FORMAT, grouped))
    # A lone surrogate, as in an undecodable file name, becomes JSON's own escape for it.
    return text_of(document).encode("utf-8", "backslashreplace")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ShapeError(f"the key {key!r} appears twice in one object")
    return members


def _text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        if error.end == len(data):
            raise BaselineError("it is cut short") from None
        line = data.count(b"\n", 0, error.start) + 1
        raise BaselineError(f"line {line} is not UTF-8 text") from None


def _json(text: str) -> Any:
    if not text.strip("\0 \t\r\n"):
        raise BaselineError("it is empty, so it was cut short")
    if text.startswith("version https://git-lfs"):
        raise BaselineError("it is a Git LFS pointer, not the file itself")
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise BaselineError(f"it has merge-conflict markers at line {line}")
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        open_ended = text.lstrip().startswith("{") and error.msg != "Extra data"
        rest = text[error.pos :]
        if open_ended and (error.msg.startswith("Unterminated") or _STUMP.fullmatch(rest)):
            raise BaselineError(f"it is cut short (truncated) at line {error.lineno}") from None
        where = f"line {error.lineno}, column {error.colno}"
        raise BaselineError(f"it is not valid JSON at {where}: {error.msg}") from None


def _check(tests: Tests) -> None:
    for test, measurements in tests.items():
        for name, entries in measurements.items():
            if len({entry.platform for entry in entries}) < len(entries):
                raise ShapeError(f"{name!r} of {test!r} has two entries for one environment")
            for entry in entries:
                figures = [*entry.counts.items(), *(("time", each.time) for each in entry.times)]
                for metric, value in figures:
                    if float(value) < 0 and not metric.endswith("_exponent"):
                        raise ShapeError(f"{metric} in {name!r} of {test!r} is negative")


def parse(data: bytes, wanted: Callable[[str, Any], bool] | None = None) -> Tests:
    """`wanted` is shown each test's name and JSON value, and says whether to decode it."""
    try:
        document = _json(_text(data))
        version = document.get("format") if isinstance(document, dict) else None
        if type(version) is int and version > FORMAT:
            raise NewerFormat(f"it has the newer format {version}; this release reads {FORMAT}")
        if wanted and version and isinstance(stored := document.get("tests"), dict):
            document["tests"] = {name: each for name, each in stored.items() if wanted(name, each)}
        tests = decode(_Document, document).tests
        if version != FORMAT:
            raise ShapeError(f"format should be {FORMAT}, not {version}")
        _check(tests)
        check_extent(_tables(tests))
        return _with_modules(tests, partial(ungroup, known={}))
    except (ValueError, OverflowError, RecursionError) as error:
        raise BaselineError(f"it is not a valid baseline: {error}") from None
