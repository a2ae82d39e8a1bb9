"""Finds the lines of a function that run as often as a clock or another thread has them."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import re
from collections.abc import Iterator
from types import CodeType

_READERS = "time|monotonic|perf_counter|process_time|thread_time|clock_gettime"
_CLOCK = re.compile(rf"_?(({_READERS})(_ns)?|default_timer|(utc)?now)")
_SLEEP = re.compile(r".*sleep.*|_?(wait|pause|back_?off)")
#: A loop with more calls than this does work of its own, even if it also sleeps.
_POLLING_CALLS = 10
#: Questions to a thread, a process, a queue or a device.
_POLLS = frozenset(
    {"is_set", "is_alive", "done", "ready", "poll", "empty", "qsize", "query", "is_completed"}
)


def _callees(node: ast.AST) -> Iterator[str]:
    for each in ast.walk(node):
        if isinstance(each, ast.Call):
            yield getattr(each.func, "attr", None) or getattr(each.func, "id", "")


def _follows_clock(node: ast.AST, times: set[str]) -> bool:
    names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
    return any(map(_CLOCK.fullmatch, _callees(node))) or not times.isdisjoint(names)


def _times(function: ast.AST) -> set[str]:
    """The variables that are computed from a clock's reading."""
    found: set[str] = set()
    kinds = ast.Assign, ast.AugAssign, ast.AnnAssign
    assignments = [each for each in ast.walk(function) if isinstance(each, kinds)]
    for each in sorted(assignments, key=lambda each: each.lineno):
        if each.value is not None and _follows_clock(each.value, found):
            targets = each.targets if isinstance(each, ast.Assign) else [each.target]
            found.update(target.id for target in targets if isinstance(target, ast.Name))
    return found


def _polls(loop: ast.While | ast.For, times: set[str]) -> bool:
    callees = list(_callees(loop))
    sleeps = len(callees) <= _POLLING_CALLS and any(map(_SLEEP.fullmatch, callees))
    if isinstance(loop, ast.For):
        return sleeps and any(isinstance(e, (ast.Break, ast.Return)) for e in ast.walk(loop))
    exits = (
        each.test
        for each in loop.body
        if isinstance(each, ast.If) and isinstance(each.body[-1], (ast.Break, ast.Return))
    )
    tests = exits if isinstance(loop.test, ast.Constant) else [loop.test]
    return sleeps or any(_follows_clock(t, times) or _POLLS & {*_callees(t)} for t in tests)


def _spans(function: ast.AST) -> Iterator[range]:
    times = _times(function)
    for parent in ast.walk(function):
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, (ast.While, ast.For)) and _polls(node, times):
                yield range(node.lineno, (node.end_lineno or 0) + 1)
            elif isinstance(node, ast.If) and _follows_clock(node.test, times):
                # Whether the rest of the block runs can hang on it too.
                skips_rest = isinstance(node.body[-1], (ast.Return, ast.Continue))
                last = getattr(parent if skips_rest else node, "end_lineno", 0)
                yield range(node.body[0].lineno, last + 1)


@functools.lru_cache(maxsize=1024)
def _telling(name: str) -> bool:
    return name in _POLLS or bool(_SLEEP.fullmatch(name) or _CLOCK.fullmatch(name))


@functools.lru_cache(maxsize=1024)
def _parsed(path: str, code: CodeType) -> tuple[range, ...]:
    first = code.co_firstlineno
    try:
        source = "".join(inspect.getblock(linecache.getlines(path)[first - 1 :]))
        # Under an `if`, a method keeps its indentation, and every line its number.
        lead = "if 1:" * source[:1].isspace() + "\n" * (first - 1)
        return tuple(_spans(ast.parse(lead + source)))
    except Exception:  # the source is gone, has changed, or is mocked
        return ()


def clocked_lines(code: CodeType) -> tuple[range, ...]:
    """Loops that poll, and branches that hang on the time."""
    if code.co_name.startswith("<") or not any(map(_telling, code.co_names + code.co_varnames)):
        return ()
    return _parsed(code.co_filename, code)
