"""What to make of inspected steps that did not all do the same work."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from ..._model.evidence import Cost

#: Fewer steps fall into a pattern by luck too often.
_TELLING_STEPS = 4
_LENGTH = re.compile(r"\d+")


def ranks(steps: Sequence[Cost]) -> list[int]:
    """Each step's place among them by its work. It survives a change that all steps share."""
    work = [(step.ops, step.flops, step.allocated) for step in steps]
    order = sorted(set(work))
    return [order.index(each) for each in work]


def rises(steps: Sequence[Cost]) -> bool:
    """The same operators on ever more data, as with a cache that gains a token a step."""
    same_operators = len({step.ops for step in steps}) == 1
    return len(steps) > 2 and same_operators and ranks(steps) == list(range(len(steps)))


def alternates(steps: Sequence[Cost]) -> bool:
    order = ranks(steps)
    return len(order) > _TELLING_STEPS and order[2:] == order[:-2]


def lengthening(inputs: Sequence[str], least: int = _TELLING_STEPS) -> str:
    """How shapes grow from step to step, as "[., +1]". Empty unless they do so evenly."""
    if len(inputs) < least or len({_LENGTH.sub(".", each) for each in inputs}) > 1:
        return ""
    lengths = [list(map(int, _LENGTH.findall(each))) for each in inputs]
    gains = {tuple(b - a for a, b in zip(*pair, strict=True)) for pair in pairwise(lengths)}
    if len(gains) > 1 or min(gain := gains.pop(), default=0) < 0 or not any(gain):
        return ""
    marks = (f"+{each}" if each else "." for each in gain)
    return _LENGTH.sub(lambda _: next(marks), inputs[0])
