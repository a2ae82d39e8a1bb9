"""Which source line asked for an operator."""

from __future__ import annotations

import bisect
import linecache
import os
import sys
from collections.abc import Mapping
from types import CodeType, FrameType
from typing import Any

from ..._model.evidence import Cost, Line
from ..._model.source import code_of
from .. import torch_private as private
from ..timing.frames import TORCH, in_stdlib, is_installed, is_ours

#: File and line number of the user's innermost frame, then of a library's innermost under it.
Site = tuple[str, int, str, int]
NOWHERE: Site = ("", 0, "", 0)

_PASSED, _LIBRARY, _USER, _ENGINE, _RUNNER = range(5)
#: At least so many of the plugin's lie under the caller of an operator.
_OWN_FRAMES = 4
_ROLES: dict[str, int] = {}
_ENGINE_FILE = os.path.join(TORCH, "autograd", "graph.py")


def _role(code: CodeType) -> int:
    path = code.co_filename
    generated = path.startswith("<") or f"{os.sep}torchinductor_" in path
    if path == _ENGINE_FILE:
        return _ENGINE
    if generated or path.startswith(TORCH) or is_ours(code) or in_stdlib(code):
        return _PASSED
    if f"{os.sep}_pytest{os.sep}" in path:
        return _RUNNER
    return _LIBRARY if is_installed(code) else _USER


def _walk(frame: FrameType | None, *, to_engine: bool) -> Site | None:
    """None if backward's engine came first, and it was not to go past that."""
    library: tuple[str, int] = ("", 0)
    while frame is not None:
        path = frame.f_code.co_filename
        if (role := _ROLES.get(path)) is None:
            role = _ROLES[path] = _role(frame.f_code)
        if role:
            if role == _USER:
                return (path, frame.f_lineno or 0, *library)
            if role == _RUNNER:
                break
            if role == _ENGINE and to_engine:
                return None
            if role == _LIBRARY and not library[0]:
                library = (path, frame.f_lineno or 0)
        frame = frame.f_back
    # Tests that are installed have no other code; a device's backward thread has no frames.
    return (*library, "", 0) if library[0] else None


def site_of(frame: FrameType | None) -> Site:
    return _walk(frame, to_engine=False) or NOWHERE


class Sites:
    """Backward's work goes to the line whose forward called for it."""

    def __init__(self) -> None:
        #: Each site made the nodes that autograd numbered below this, and no earlier site did.
        self._numbers: list[int] = [private.autograd.next_number()]
        self._sites: list[Site] = [NOWHERE]

    def now(self, node: Any, *, in_module: bool) -> Site:
        """`node` is the autograd node that runs. A module runs inside one when it is recomputed."""
        frame = sys._getframe(_OWN_FRAMES)
        site = _walk(frame, to_engine=node is not None and not in_module)
        if site is None and node is not None:
            index = bisect.bisect_right(self._numbers, getattr(node, private.autograd.number)())
            if 0 < index < len(self._sites):
                return self._sites[index]
            return site_of(frame)
        if (number := private.autograd.next_number()) > self._numbers[-1]:
            self._numbers.append(number)
            self._sites.append(site or NOWHERE)
        return site or NOWHERE


def _source(path: str, number: int) -> tuple[str, str]:
    if not path:
        return "", ""
    return f"{path.rpartition(os.sep)[2]}:{number}", code_of(linecache.getline(path, number))


def lines_of(table: Mapping[Site, dict[str, Cost]]) -> tuple[Line, ...]:
    """`table` has each site's costs by operator."""
    for path in {site[0] for site in table}:
        linecache.checkcache(path)
    return tuple(
        Line(*_source(*site[:2]), *_source(*site[2:]), operators)
        for site, operators in table.items()
        if site != NOWHERE
    )
