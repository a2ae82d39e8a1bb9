"""What a file's source says about the use of a number, where the number itself cannot tell."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
from collections.abc import Iterator

_ORDER = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def _nodes(path: str) -> list[ast.AST]:
    with contextlib.suppress(SyntaxError, ValueError):
        return list(ast.walk(ast.parse("".join(linecache.getlines(path)))))
    return []


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or 0) + 1)


@functools.cache
def asserting_lines(path: str) -> set[int]:
    return {line for node in _nodes(path) if type(node) is ast.Assert for line in _lines(node)}


def _operands(node: ast.AST) -> Iterator[str]:
    """Variables that stand for themselves, and not for their length or an attribute."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, (ast.Compare, ast.BinOp, ast.UnaryOp)):
        for child in ast.iter_child_nodes(node):
            yield from _operands(child)


def _is_float(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == "float"


@functools.cache
def deciding_lines(path: str) -> set[int]:
    """Those that put `float(x)` in a variable which a branch of the same function compares."""
    lines = set[int]()
    for function in (each for each in _nodes(path) if isinstance(each, ast.FunctionDef)):
        own = list(ast.walk(function))
        tests = (each.test for each in own if isinstance(each, (ast.If, ast.While, ast.IfExp)))
        compared = {
            name
            for test in tests
            for each in ast.walk(test)
            if isinstance(each, ast.Compare) and isinstance(each.ops[0], _ORDER)
            for name in _operands(each)
        }
        for each in own:
            if isinstance(each, (ast.Assign, ast.AugAssign, ast.AnnAssign)):
                target = each.targets[0] if isinstance(each, ast.Assign) else each.target
                if compared.intersection(_operands(target)) and any(map(_is_float, ast.walk(each))):
                    lines.update(_lines(each))
    return lines
