"""An error inside the plugin costs one metric, never the user's test, and is never lost."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


class ProbeErrors:
    def __init__(self, earlier: Mapping[str, str] = {}) -> None:
        #: The first error of each kind of work, by what the plugin was doing.
        self.first = dict(earlier)

    def note(self, doing: str, error: Exception) -> None:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        place = f", in {frames[-1].f_code.co_name}" if frames else ""
        self.first.setdefault(doing, f"{type(error).__name__}: {str(error)[:200]}{place}")

    def guard(
        self, doing: str, work: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _T | None:
        try:
            return work(*args, **kwargs)
        except Exception as error:
            self.note(doing, error)
            return None
