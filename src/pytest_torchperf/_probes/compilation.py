"""What torch.compile has done, read from its own logs. Nothing here imports it."""

from __future__ import annotations

import math
import os
import re
import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any

from .._model.evidence import Compiling, Recompiled
from .torch_private import COMPILER, MissingName, compiler_logs

_PHASES = ("entire_frame_compile", "entire_backward_compile")
#: These guards fail when other models share the code, or a test tries each of the few dtypes.
_ANOTHER_MODEL = re.compile(
    r"\._(modules|parameters|buffers)\b|check_(obj|type)_id\((self|fn)\b|dtype mismatch"
)


@dataclass(frozen=True)
class _Compiled:
    frame: str
    function: str
    place: str
    #: The guard whose failure caused it; empty for a first compilation.
    guard: str
    hit_limit: bool


def _guard_text(reason: str | None) -> str:
    first_line = (reason or "").partition("\n")[0]
    return re.sub(r"^\S+/\S+: ", "", first_line).partition("  #")[0].strip()


def _guard_key(guard: str) -> str:
    """The guard without the values that it saw."""
    return re.split(r" == |\. expected | <= | >= |, \d{6,}", guard)[0]


class Compilations:
    """Only differences of `seconds` and `position` mean anything. Both are cheap to ask for."""

    def __init__(self) -> None:
        self._total_s = 0.0
        # So the first look reads past earlier tests' entries, even if a reset has hidden them.
        self._last_ns = math.inf
        self._last_metrics: object = None
        self._last_break: object = None
        self._compiled: list[_Compiled] = []
        self._breaks: list[tuple[str, str]] = []
        self.seconds()

    def seconds(self) -> float:
        if COMPILER not in sys.modules:
            return self._total_s
        try:
            spent = compiler_logs.spent_ns
            total_ns = spent.get(_PHASES[0], 0.0) + spent.get(_PHASES[1], 0.0)
            if total_ns != self._last_ns:
                # The user may have reset the log.
                gained = total_ns - self._last_ns if total_ns > self._last_ns else total_ns
                self._total_s += gained / 1e9
                self._last_ns = total_ns
                self._read()
        except MissingName:
            pass  # it is reported when the test ends
        return self._total_s

    def _read(self) -> None:
        for each in _after(list(compiler_logs.compilations()), self._last_metrics):
            self._last_metrics = each
            if getattr(each, "is_forward", None) is False or getattr(each, "is_runtime", False):
                continue
            place = f"{os.path.basename(each.co_filename or '')}:{each.co_firstlineno}"
            self._compiled.append(
                _Compiled(
                    frame=str(each.compile_id).rpartition("/")[0],
                    function=f"`{each.co_name}` ({place})" if each.co_name else "",
                    place=place,
                    guard=_guard_text(getattr(each, "recompile_reason", None)),
                    hit_limit="recompile limit" in (each.fail_reason or "").lower(),
                )
            )
        for each in _after(list(compiler_logs.breaks), self._last_break):
            self._last_break = each
            reason = each.reason.strip().partition("\n")[0]
            where = each.user_stack[-1] if each.user_stack else None
            place = f"{os.path.basename(where.filename)}:{where.lineno}" if where else ""
            line = f"{place}: {where.line}" if where else ""
            self._breaks.append((place, f"{line} ({reason})"))

    @property
    def ever(self) -> bool:
        """Whether this process has compiled anything."""
        return self._total_s > 0

    @property
    def position(self) -> tuple[int, int]:
        return len(self._compiled), len(self._breaks)

    def between(self, spans: list[tuple[tuple[int, int], tuple[int, int]]]) -> Compiling | None:
        compiled = [each for start, end in spans for each in self._compiled[start[0] : end[0]]]
        breaks = [each for start, end in spans for each in self._breaks[start[1] : end[1]]]
        by_frame: dict[str, list[_Compiled]] = {}
        for each in compiled:
            by_frame.setdefault(each.frame, []).append(each)
        again = [_recompiled(group) for group in by_frame.values()]
        repeated = sorted((each for each in again if each.times), key=lambda e: -e.guard_failures)
        return Compiling(tuple(dict.fromkeys(breaks)), tuple(repeated)) if compiled else None


def _after(entries: list[Any], last: object) -> list[Any]:
    index = next((i for i in range(len(entries) - 1, -1, -1) if entries[i] is last), -1)
    return entries[index + 1 :]


def _recompiled(group: list[_Compiled]) -> Recompiled:
    # The first one here may follow an earlier test's, and the count must not depend on test order.
    later = [each for each in group[1:] if each.guard]
    keys = Counter(
        _guard_key(each.guard) for each in later if not _ANOTHER_MODEL.search(each.guard)
    )
    key, failures = keys.most_common(1)[0] if keys else ("", 0)
    guard = next((each.guard for each in reversed(later) if each.guard.startswith(key)), "")
    named = next((each for each in group if each.function), None)
    function, place = (named.function, named.place) if named else ("a compiled function", "")
    hit_limit = len(later) > 1 and any(each.hit_limit for each in later)
    return Recompiled(function, place, len(later), guard, failures, hit_limit)
