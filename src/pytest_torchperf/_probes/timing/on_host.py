"""Tells from a frame's bytecode that it cannot be launching a kernel."""

from __future__ import annotations

import dis
import functools
import re
import sys
from types import BuiltinFunctionType, CodeType, FrameType, ModuleType

from .frames import TORCH, Stack, file_name, in_stdlib

#: Ends a stack that was taken beside a running accelerator, and cannot have been launching on it.
ON_HOST = (compile("None", "<on the host>", "eval"), 0)
#: Triton compiles and tunes a kernel in Python, at its first launch. The others wait for a
#: thread or a compiler that may be doing so.
_ELSEWHERE = re.compile(r"[\\/]((triton|asyncio|concurrent)[\\/]|(queue|subprocess)\.py$)")
#: Python hands its lock to another thread at these, so a loop of plain code is found there.
_PLAIN = ("JUMP", "POP_JUMP", "FOR_ITER", "RESUME")
#: These call whatever they are given, which may be an operator.
_RELAYS = ("builtins", "functools", "itertools", "operator", "_functools", "_operator")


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


def is_on_host(frame: FrameType, stack: Stack) -> bool:
    """True only where the innermost `frame` is surely not launching a kernel, by its bytecode."""
    code = frame.f_code
    if code.co_filename.startswith(TORCH) or any(
        _ELSEWHERE.search(each.co_filename) for each, _ in stack
    ):
        return False
    if in_stdlib(code):
        return file_name(code) != "threading.py"
    name, callee = _instruction(code, frame.f_lasti)
    return name.startswith(_PLAIN) or _launches_nothing(frame.f_globals.get(callee))
