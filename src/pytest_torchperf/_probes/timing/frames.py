"""Whose code a frame runs: the user's, a library's, torch's, Python's or the plugin's."""

from __future__ import annotations

import dis
import functools
import os
from types import CodeType, FrameType

import torch

#: Code, and the number of the line that it is at.
Frame = tuple[CodeType, int]
#: Innermost first.
Stack = tuple[Frame, ...]

#: The folder of torch's source files.
TORCH = torch.__file__.rpartition(os.sep)[0] + os.sep
_PACKAGE = __file__.rsplit(os.sep, 3)[0] + os.sep
_RUNNERS = tuple(f"{os.sep}{name}{os.sep}" for name in ("_pytest", "pluggy"))
_STDLIB = dis.__file__.rpartition(os.sep)[0]


def file_name(code: CodeType) -> str:
    return code.co_filename.rpartition(os.sep)[2]


def in_stdlib(code: CodeType) -> bool:
    return code.co_filename.startswith(_STDLIB) and "-packages" not in code.co_filename


def is_ours(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def is_installed(code: CodeType) -> bool:
    return any(f"{kind}-packages{os.sep}" in code.co_filename for kind in ("site", "dist"))


@functools.lru_cache(maxsize=4096)
def _runs_tests(path: str) -> bool:
    return any(part in path for part in _RUNNERS)


def stack_of(frame: FrameType | None) -> Stack:
    """Up to pytest, and without the plugin's own frames."""
    frames = []
    while frame is not None and not _runs_tests(frame.f_code.co_filename):
        if not is_ours(frame.f_code):
            frames.append((frame.f_code, frame.f_lineno or frame.f_code.co_firstlineno))
        frame = frame.f_back
    return tuple(frames)
