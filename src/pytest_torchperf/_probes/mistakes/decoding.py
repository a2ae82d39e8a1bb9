"""Decoding that computes the whole sequence again for each token, told from counted calls."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from torch import nn

from ..._model.mistakes import Decoding, Origin
from .. import models
from .origins import origin

_LEAST_CALLS = 3
_SHAPE = re.compile(r"\[([\d, ]*)\]")


class ModelCall(NamedTuple):
    """An outermost module call under inspection."""

    model: str
    inputs: str
    origin: Origin
    flops: float


class ModelCalls:
    def __init__(self, flops: Mapping[Any, int]) -> None:
        """`flops` is a tally's running count."""
        self._flops = flops
        self._open: ModelCall | None = None
        self.ended: list[ModelCall] = []

    def enter(self, module: nn.Module, inputs: str) -> None:
        self._open = ModelCall(models.label(module), inputs, origin(), sum(self._flops.values()))

    def leave(self) -> None:
        call, self._open = self._open, None
        if call is not None:
            self.ended.append(call._replace(flops=sum(self._flops.values()) - call.flops))


def _shapes(call: ModelCall) -> list[list[int]]:
    return [list(map(int, re.findall(r"\d+", each))) for each in _SHAPE.findall(call.inputs)]


def _lengthened(earlier: ModelCall, later: ModelCall) -> int:
    """The length that has risen by one, or else 0. With a cache, some input is a single token."""
    before, after, length = _shapes(earlier), _shapes(later), 0
    if list(map(len, before)) != list(map(len, after)):
        return 0
    for old, new in zip(before, after, strict=True):
        if old == new and new[1:2] == [1]:
            return 0
        for was, now in zip(old, new, strict=True):
            if now not in (was, was + 1):
                return 0
            length = length or (now if now > was else 0)
    return length


def decoding(calls: Sequence[ModelCall]) -> Decoding | None:
    if len(calls) < _LEAST_CALLS:
        return None
    found = []
    for model in {each.model for each in calls}:
        last = [each for each in calls if each.model == model][-_LEAST_CALLS:]
        if len({each.inputs for each in last}) == _LEAST_CALLS:
            lengths = [_lengthened(*pair) for pair in pairwise(last)]
            gain = min(later.flops - earlier.flops for earlier, later in pairwise(last))
            if all(lengths):
                found.append(Decoding(model, last[-1].origin, lengths[-1], last[-1].flops, gain))
    return max(found, key=lambda each: each.gain, default=None)
