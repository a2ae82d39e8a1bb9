"""How a measurement shares the machine. This base class is a process that has it to itself."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from .plan import Plan


class Pacer:
    """Taking turns under xdist, pairing with another process and agreeing across ranks."""

    #: Other test processes may be using the processors.
    crowded = False
    #: Its one-offs are counted, for another process to compare.
    counts_one_offs = False
    #: Each makes one more probe for a measurement, from its scope.
    probes: tuple[Callable[[Any], Any], ...] = ()

    def adjust(self, plan: Plan) -> Plan:
        """The plan as this process is to follow it."""
        return plan

    def section(self, name: str) -> AbstractContextManager[object]:
        """Held while the measurement `name` runs. Sections nest, and may end out of order."""
        return contextlib.nullcontext()

    def agree(self, name: str, wanted: bool) -> bool:
        """Whether `forward` makes one more call. Every repeat is preceded by this question."""
        return wanted

    def turn(self, name: str, last_s: float | None) -> bool | None:
        """Called before each steady call and between steps, outside the clock. It may block.

        `last_s` is the time of the call or step just ended, if that was a steady one. A pacer
        that returns True or False decides whether `forward` goes on; None leaves that to it.
        """
        return None
