"""A probe that raises costs its own metric, never the user's test."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


class ProbeErrors:
    def __init__(self) -> None:
        #: The first error of each probe, by what it was doing.
        self.first: dict[str, str] = {}

    def note(self, doing: str, error: Exception) -> None:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        place = f", in {frames[-1].f_code.co_name}" if frames else ""
        self.first.setdefault(doing, f"{type(error).__name__}: {str(error)[:200]}{place}")

    def guard(
        self, doing: str, probe: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _T | None:
        try:
            return probe(*args, **kwargs)
        except Exception as error:
            self.note(doing, error)
            return None
