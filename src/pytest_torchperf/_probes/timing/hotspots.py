"""Where the time went, from sampled stacks."""

from __future__ import annotations

import functools
import linecache
import os
from collections import defaultdict
from collections.abc import Mapping
from types import CodeType

from ..._model.evidence import Hotspot
from ..torch_private import CALL_PASSERS, COMPILER_FOLDER
from .frames import TORCH, Frame, Stack, file_name, in_stdlib, is_installed
from .on_host import ON_HOST
from .stacks import INTERVAL_S

_INITIALIZERS = os.path.join(TORCH, "nn", "init.py")
#: These only pass a call on, so they say nothing of what took the time.
_DISPATCH_FILES = (
    *("_ops.py", "_library", "library.py", "overrides.py", "_compile.py", "_jit_internal.py"),
    *(COMPILER_FOLDER, "utils/_contextlib.py", "utils/_python_dispatch.py", "utils/_device.py"),
    "nn/modules/container.py",
)
_DISPATCH = tuple(TORCH + name.replace("/", os.sep) for name in _DISPATCH_FILES)
_WRAPPERS = ("__call__", "__torch_function__", "__torch_dispatch__", "inner", "wrapper", "wrapped")
#: They run on a line of the function that holds them, and from Python 3.12 mostly have no frame.
_INLINE = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_KEPT, _CALLERS, _SOURCE_CHARACTERS = 30, 2, 80
#: Fewer samples than this say nothing, unless they cover this long.
_LEAST_SAMPLES, _LEAST_S = 4, 0.035


@functools.lru_cache(maxsize=1024)
def _passes_on(path: str, function: str) -> bool:
    if path.startswith(TORCH):
        return path.startswith(_DISPATCH) or function in _WRAPPERS or CALL_PASSERS in function
    return path.startswith("<") or function in _INLINE


def _is_basic(code: CodeType) -> bool:
    return code.co_filename.startswith(TORCH) or in_stdlib(code)


def _parted(stack: Stack) -> tuple[Stack, Frame | None]:
    """The user's innermost frames, and the library's frame under them that says most."""
    frames = [each for each in stack if not _passes_on(each[0].co_filename, each[0].co_name)]
    outside = [each for each in frames if not _is_basic(each[0])]
    own = [each for each in outside if not is_installed(each[0])] or outside or frames[-1:]
    if not own:
        return (), None
    under = frames[: frames.index(own[0])]
    # The user's line shows the way into another package; in torch and Python, the way in is enough.
    inner = next((each for each in under if not _is_basic(each[0])), under[-1] if under else None)
    return tuple(dict.fromkeys(own))[: 1 + _CALLERS], inner


def _named(frame: Frame) -> tuple[str, str]:
    code, line = frame
    name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    return name, f"{file_name(code)}:{line}"


def _source(frame: Frame) -> str:
    linecache.checkcache(path := frame[0].co_filename)
    text = linecache.getline(path, frame[1]).strip()
    return text if len(text) <= _SOURCE_CHARACTERS else f"{text[: _SOURCE_CHARACTERS - 3]}..."


def hotspots(
    samples: Mapping[Stack, float] | None, total_s: float, grain_s: float = INTERVAL_S
) -> tuple[Hotspot, ...]:
    """The lines that took most of `total_s`, largest first. `grain_s` lay between samples."""
    sampled_s = sum(samples.values()) if samples else 0.0
    if not samples or sampled_s < min(_LEAST_S, _LEAST_SAMPLES * grain_s):
        return ()
    spent: dict[tuple[Stack, Frame | None], float] = defaultdict(float)
    for stack, seconds in samples.items():
        spent[_parted(stack)] += seconds
    scale = min(total_s, sampled_s) / sampled_s
    return tuple(
        Hotspot(
            seconds * scale,
            tuple(map(_named, own)),
            _source(own[0]),
            inner and _named(inner),
            seconds / grain_s,
        )
        for (own, inner), seconds in sorted(spent.items(), key=lambda row: -row[1])[:_KEPT]
        if own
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
            code.co_filename == _INITIALIZERS or code.co_name == "_init_weights"
            for code, _ in stack
        )
    )
