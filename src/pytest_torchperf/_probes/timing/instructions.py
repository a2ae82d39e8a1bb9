"""Whether a thread can be inside one of torch's operators, judged from outside by its bytecode."""

from __future__ import annotations

import dis
import functools
import os
import re
import sys
from types import BuiltinFunctionType, CodeType, FrameType, ModuleType

import torch

_STDLIB = dis.__file__.rpartition(os.sep)[0]
#: Triton compiles and tunes a kernel in Python, at its first launch. The others wait for a
#: thread or a compiler that may be doing so.
_ELSEWHERE = re.compile(r"[\\/]((triton|asyncio|concurrent)[\\/]|(queue|subprocess)\.py$)")
#: The folder of torch's source files.
TORCH = torch.__file__.rpartition(os.sep)[0] + os.sep
#: Python hands its lock to another thread at these, so a loop of plain code is found there.
_PLAIN = ("JUMP", "POP_JUMP", "FOR_ITER", "RESUME")
#: These call whatever they are given, which may be an operator.
_RELAYS = ("builtins", "functools", "itertools", "operator", "_functools", "_operator")


def file_name(code: CodeType) -> str:
    return code.co_filename.rpartition(os.sep)[2]


def in_stdlib(code: CodeType) -> bool:
    return code.co_filename.startswith(_STDLIB) and "-packages" not in code.co_filename


@functools.lru_cache(maxsize=256)
def _instruction(code: CodeType, offset: int) -> tuple[str, str]:
    """Its name, and for a call such as `time.sleep(1)` the global that the call begins with."""
    earlier = [each for each in dis.get_instructions(code) if each.offset <= offset]
    if not earlier:
        return "RESUME", ""
    current = earlier[-1]
    if sys.version_info >= (3, 11) and "CALL" in current.opname and current.positions:
        start = current.positions.lineno, current.positions.col_offset
        for each in earlier:
            at = each.positions
            if each.opname == "LOAD_GLOBAL" and at and (at.lineno, at.col_offset) == start:
                return current.opname, each.argval
    return current.opname, ""


def _launches_nothing(callee: object) -> bool:
    if type(callee) is ModuleType:
        module = callee.__name__
    elif type(callee) is BuiltinFunctionType:
        module = callee.__module__ or ""
    else:
        return False
    package = module.partition(".")[0]
    return package == "numpy" or (package in sys.stdlib_module_names and package not in _RELAYS)


def is_on_host(frame: FrameType, stack: tuple[CodeType, ...]) -> bool:
    """True only where the innermost `frame` is surely not launching a kernel."""
    code = frame.f_code
    if code.co_filename.startswith(TORCH) or any(
        _ELSEWHERE.search(each.co_filename) for each in stack
    ):
        return False
    if in_stdlib(code):
        return file_name(code) != "threading.py"
    name, callee = _instruction(code, frame.f_lasti)
    return name.startswith(_PLAIN) or _launches_nothing(frame.f_globals.get(callee))
