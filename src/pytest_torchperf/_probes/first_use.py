"""Finds the lines that fill a cache. They run in whichever test happens to come first."""

from __future__ import annotations

import ast
import linecache
import os
import re
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType

_CACHE = re.compile(r"cache|memo(?!ry)", re.IGNORECASE)
#: Source without any of these stores nothing that outlives the call, and is not parsed.
_MAY_STORE = re.compile(r"cache|memo|\] = |\.(add|append|update|setdefault)\(|(?<!self)\.\w+ = ")
_OUTER = re.compile(r"global |nonlocal ")
#: A store counts only under a condition, and a function without one can only be decorated.
_DECIDES = re.compile(r"^\s*(?:if|elif|try)\b", re.MULTILINE)
_DECORATED = re.compile(r"^\s*@.*(?:cache|memo)", re.MULTILINE | re.IGNORECASE)
_ADDING = frozenset({"add", "append", "update", "setdefault"})
#: A fixture that a test's body asks for is set up only if no earlier test has done that.
_FIXTURES = os.path.join("_pytest", "fixtures.py")
_WHOLE = (range(1, 2**31),)
_MOST_KNOWN = 20_000
#: By the code's `id`, since hashing code is slow. It is held, so that no other gets that `id`.
_KNOWN: dict[int, tuple[CodeType, tuple[range, ...]]] = {}


def _holders(node: ast.AST, own: set[str]) -> Iterator[str]:
    """What an expression names that outlives the call, whose local names are `own`."""
    for each in ast.walk(node):
        if isinstance(each, ast.Name) and (each.id not in own or each.id == "cls"):
            yield each.id
        elif isinstance(each, ast.Attribute) and _CACHE.search(each.attr):
            yield "an object's cache"


def _stored(statements: Sequence[ast.stmt], own: set[str], new: str) -> set[str]:
    """`new` names an object that is being built, whose attributes no earlier test has set."""
    found: set[str] = set()
    for node in (each for statement in statements for each in ast.walk(statement)):
        # `torch.add` has a result that is used, and `seen.add` has none.
        called = getattr(node.value, "func", None) if isinstance(node, ast.Expr) else None
        if isinstance(called, ast.Attribute) and called.attr in _ADDING:
            found.update(_holders(called.value, own))
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == new:
                continue
            while isinstance(node, ast.Subscript):
                node = node.value
            found.update(_holders(node, own))
    return found


def _asked(test: ast.AST, before: Sequence[ast.stmt], own: set[str]) -> set[str]:
    """What a condition looks into, itself or through `found = CACHE.get(key)` just before it."""
    looked_up = [each.value for each in before[-1:] if isinstance(each, ast.Assign)]
    return {name for each in (test, *looked_up) for name in _holders(each, own)}


def _misses(block: Sequence[ast.stmt], own: set[str], new: str) -> Iterator[Sequence[ast.stmt]]:
    """The statements that store into the very thing whose state decides whether they run."""
    for at, node in enumerate(block):
        if isinstance(node, ast.If):
            asked, hit, others = _asked(node.test, block[:at], own), node.body, [node.orelse]
        elif isinstance(node, ast.Try) and len(node.body) == 1:
            asked, hit = set(_holders(node.body[0], own)), node.body
            others = [handler.body for handler in node.handlers]
        else:
            continue
        others += [hit] if isinstance(node, ast.If) else []
        others += [[*block[at + 1 :]]] if isinstance(hit[-1], ast.Return) else []
        yield from (each for each in others if asked and asked & _stored(each, own, new))


def _source(code: CodeType) -> str:
    """`inspect` takes ten times as long."""
    lines, first = linecache.getlines(code.co_filename), code.co_firstlineno
    last = max(line or first for _, _, line in code.co_lines())
    indent = lines[first - 1][: -len(lines[first - 1].lstrip())]
    while last < len(lines) and lines[last].startswith((f"{indent} ", f"{indent}\t", "\n")):
        last += 1
    return "".join(lines[first - 1 : last])


def _may_fill(source: str) -> bool:
    if _DECORATED.search(source):
        return True
    return (found := _DECIDES.search(source)) is not None and bool(
        _MAY_STORE.search(source, found.start()) or _OUTER.search(source)
    )


def _find(code: CodeType) -> tuple[range, ...]:
    if code.co_filename.endswith(_FIXTURES):
        return _WHOLE
    if code.co_name.startswith("<") or not _may_fill(source := _source(code)):
        return ()
    # Each line keeps its number.
    source = "if 1:" * source[0].isspace() + "\n" * (code.co_firstlineno - 1) + source
    function = next(e for e in ast.walk(ast.parse(source)) if isinstance(e, ast.FunctionDef))
    decorators = (getattr(each, "func", each) for each in function.decorator_list)
    if any(_CACHE.search(getattr(e, "attr", None) or getattr(e, "id", "")) for e in decorators):
        return _WHOLE
    own = {*code.co_varnames, *code.co_cellvars}
    new = code.co_varnames[0] if code.co_name == "__init__" and code.co_argcount else ""
    blocks = (getattr(node, part, ()) for node in ast.walk(function) for part in ("body", "orelse"))
    return tuple(
        range(miss[0].lineno, (miss[-1].end_lineno or 0) + 1)
        for block in blocks
        if isinstance(block, list)
        for miss in _misses(block, own, new)
    )


def filling_lines(code: CodeType) -> tuple[range, ...]:
    """All of a function that a decorator caches; else what it does only on a miss of its own."""
    if (known := _KNOWN.get(id(code))) is None:
        if len(_KNOWN) >= _MOST_KNOWN:
            _KNOWN.clear()
        try:
            known = _KNOWN[id(code)] = code, _find(code)
        except Exception:  # the source is gone, has changed, or is mocked
            known = _KNOWN[id(code)] = code, ()
    return known[1]


def is_filling(frame: FrameType) -> bool:
    spans = filling_lines(frame.f_code)
    return bool(spans) and any(frame.f_lineno in lines for lines in spans)
