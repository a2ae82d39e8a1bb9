"""The pacer of one side of a pair, which waits for the parent before each block of calls."""

from __future__ import annotations

import math
import multiprocessing
import sys
from dataclasses import replace
from time import perf_counter

from ..._children.link import Link
from ..._children.messages import Block, Run, Turn
from ..._model.metrics import GROWING
from ..._model.pacing import Pacer
from ..._model.plan import Plan
from . import placement

#: With more untimed work than this between two turns, a wait may have fallen outside the call.
_UNTIMED_SHARE = 0.25
_UNTIMED_S = 0.0005


class Cut(BaseException):
    """Ends a test whose loop has given all that is wanted of it."""


class TurnPacer(Pacer):
    def __init__(self, link: Link, order: Run) -> None:
        self._link, self._order = link, order
        #: By measurement, the seconds of the calls that the parent has not heard of.
        self.times: dict[str, list[float]] = {}
        self.cut, self.counts_one_offs = False, order.inspects
        self._name = ""
        self._left = 0
        self._enough = self._cutting = self._alone = False
        self._sampled: set[str] = set()
        self._began = self._queued_s = 0.0

    def adjust(self, plan: Plan) -> Plan:
        """Only steady times are wanted, and in the first pair counts too."""
        unwanted = {*GROWING, *(() if self._order.inspects else ("denormals",))}
        return replace(
            plan,
            inspections=plan.inspections
            if self._order.inspects or plan.steps == "stretches"
            else 0,
            dense=math.inf if plan.steps == "loop" else plan.dense,
            without=plan.without | unwanted,
            brief=True,
            profiled=self._order.profiled,
        )

    def turn(self, name: str, last_s: float | None) -> bool:
        if self.cut or self._link.inherited:
            return False
        if last_s is not None:
            self.times.setdefault(name, []).append(self._undisturbed(last_s))
            self._sampled.add(name)
        if self._cutting and name == self._name:  # it was told to stop, so this is a loop
            self.cut = True
            raise Cut
        if name != self._name or self._left <= 0:
            self._wait(name)
        self._left -= 1
        if self._alone:
            self._began, self._queued_s = perf_counter(), placement.queued_s()
        return not (self._enough and name in self._sampled)

    def _wait(self, name: str) -> None:
        threaded = "torch" in sys.modules and sys.modules["torch"].get_num_threads() > 1
        block: Block = self._link.ask(Turn(name, self.times, threaded, placement.processor()))
        self.times, self._name, self._left = {}, name, block.calls
        self._enough, self._cutting = block.enough, block.cut
        self._alone = not threaded and not multiprocessing.active_children()
        if self._alone:
            # A virtual machine's processors differ in speed from moment to moment.
            placement.move_to(block.processor)

    def _undisturbed(self, last_s: float) -> float:
        """Only other programs make a lone thread wait for a processor, so that is left out."""
        if not self._alone:
            return last_s
        queued_s = placement.queued_s() - self._queued_s
        untimed_s = perf_counter() - self._began - last_s
        within = untimed_s < _UNTIMED_SHARE * last_s + _UNTIMED_S and queued_s < last_s
        return last_s - queued_s if within else last_s
