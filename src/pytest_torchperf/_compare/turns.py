"""The pacer of one side of a pair, which waits for the parent before each block of calls."""

from __future__ import annotations

from .._model.pacing import Pacer
from .link import Link, Message


class Cut(BaseException):
    """Ends a test whose loop has given all that is wanted of it."""


class Turns(Pacer):
    paired = True

    def __init__(self, link: Link, order: Message) -> None:
        self._link = link
        self.inspects, self.profiled = order["inspects"], order["profiled"]
        self.times: dict[str, list[float]] = {}
        self.cut = False
        self._name = ""
        self._left = 0
        self._enough = self._cutting = False
        self._sampled: set[str] = set()

    def turn(self, name: str, last_s: float | None) -> bool:
        if self.cut or self._link.inherited:
            return False
        if last_s is not None:
            self.times.setdefault(name, []).append(last_s)
            self._sampled.add(name)
        if self._cutting and name == self._name:
            self.cut = True
            raise Cut
        if name != self._name or self._left <= 0:
            order = self._link.ask(turn=name, times=self.times)
            self.times, self._name, self._left = {}, name, order["calls"]
            self._enough = order["enough"]
            self._cutting = order.get("cut", False)
        self._left -= 1
        return not (self._enough and name in self._sampled)
