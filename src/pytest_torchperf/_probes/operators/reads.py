"""Reads of tensor values into Python, and the ways in which values steered the code."""

from __future__ import annotations

import linecache
import os
import sys
from collections import Counter
from types import FrameType

from ..._model.source import code_of
from ..timing.stacks import TORCH, file_name, is_ours

_OPTIMIZERS = os.path.join(TORCH, "optim") + os.sep
_MOST_OUTCOMES = 64

#: File, line number and source text.
_Line = tuple[str, int, str]


def _calling_line() -> _Line | None:
    """The innermost line outside torch, or None for an optimizer reading its own step count."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_ours(frame.f_code):
        frame = frame.f_back
    if frame is not None and frame.f_code.co_filename.startswith(_OPTIMIZERS):
        return None
    inner = frame
    while frame is not None and frame.f_code.co_filename.startswith(TORCH):
        frame = frame.f_back
    if frame is None or is_ours(frame.f_code):
        frame = inner
    if frame is None:
        return ("backward", 0, "")
    path, number = frame.f_code.co_filename, frame.f_lineno or 0
    return file_name(frame.f_code), number, code_of(linecache.getline(path, number))


class Reads:
    def __init__(self) -> None:
        self.lines: Counter[_Line] = Counter()
        self._outcomes: dict[_Line, Counter[int]] = {}
        self._sizes: dict[_Line, int] = {}

    def read(self, value: object = None) -> None:
        line = _calling_line()
        if line is None:
            return
        self.lines[line] += 1
        # Floats are losses and norms on their way to a log; flags and indices steer.
        if isinstance(value, int):
            outcomes = self._outcomes.setdefault(line, Counter())
            if value in outcomes or len(outcomes) < _MOST_OUTCOMES:
                outcomes[value] += 1

    def sized_by_data(self, size: int) -> None:
        line = _calling_line()
        if line is not None:
            self._sizes[line] = self._sizes.get(line, 0) + size

    def syncs(self) -> dict[str, float]:
        return {f"{file}:{number}: {text}": n for (file, number, text), n in self.lines.items()}

    def decisions(self) -> dict[str, str]:
        """Worded so that they stay the same when only the model's depth, or a score, changes."""
        found = {f"{file}: {text}": f"{n} values" for (file, _, text), n in self._sizes.items()}
        for line, outcomes in self._outcomes.items():
            first = next(iter(outcomes))
            if len(outcomes) == 1:
                course = f"always {first}" if isinstance(first, bool) else "one value"
            elif isinstance(first, bool):
                course = f"{outcomes[True]} true, {outcomes[False]} false"
            else:
                course = f"{self.lines[line]} reads"
            found[f"{line[0]}: {line[2]}"] = course
        return found
