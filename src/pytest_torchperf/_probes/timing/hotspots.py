"""Where the time went, from sampled stacks."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from types import CodeType

from ..._model.evidence import Hotspot
from .stacks import ON_HOST, TORCH, Stack, file_name, in_stdlib

_INITIALIZERS = os.path.join(TORCH, "nn", "init.py")
_SHOWN = 3
_CALLERS = 3
_NOTABLE_SHARE = 0.1
#: Fewer samples than this say nothing.
_LEAST_S = 0.035


def _is_plumbing(code: CodeType) -> bool:
    return code.co_filename.startswith((TORCH, "<")) or in_stdlib(code)


def _function(code: CodeType) -> tuple[str, str]:
    name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    return name, f"{file_name(code)}:{code.co_firstlineno}"


def _path(stack: Stack) -> Stack:
    """The innermost function, and the nearest callers that are neither torch nor Python's own."""
    callers = [code for code in stack[1:] if not _is_plumbing(code)]
    return (*stack[:1], *list(dict.fromkeys(callers))[:_CALLERS])


def hotspots(samples: Mapping[Stack, float] | None, total_s: float) -> tuple[Hotspot, ...]:
    """The functions that took most of `total_s`."""
    sampled_s = sum(samples.values()) if samples else 0.0
    if not samples or sampled_s < _LEAST_S:
        return ()
    by_path: Counter[Stack] = Counter()
    for stack, spent in samples.items():
        if stack:
            by_path[_path(stack)] += round(1000 * spent / sampled_s)
    return tuple(
        Hotspot(min(total_s, sampled_s) * thousandths / 1000, tuple(map(_function, path)))
        for rank, (path, thousandths) in enumerate(by_path.most_common(_SHOWN))
        if thousandths >= 1000 * _NOTABLE_SHARE or not rank
    )


def on_host_s(samples: Mapping[Stack, float]) -> float:
    """Seconds in which no kernel can have been loading."""
    return sum(spent for stack, spent in samples.items() if ON_HOST in stack[-1:])


def initializing_s(samples: Mapping[Stack, float]) -> float:
    """Seconds spent drawing random initial weights."""
    return sum(
        spent
        for stack, spent in samples.items()
        if any(
            code.co_filename == _INITIALIZERS or code.co_name == "_init_weights" for code in stack
        )
    )
