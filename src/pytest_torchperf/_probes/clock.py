"""The clock, and the clock of time that does not belong to the code being measured."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from .compilation import Compilations
from .system import unpatched

#: What an operator may still cost under inspection, after the plugin's own time is taken out.
INSPECTION_S_PER_OP = 30e-6


class Clock:
    """No mock of `time` bends these."""

    now: Callable[[], float] = unpatched.time.perf_counter
    processor: Callable[[], float] = unpatched.time.thread_time


class Mark(NamedTuple):
    """The clock at one moment. The difference of two is a `Lap`."""

    wall_s: float
    own_s: float
    startup_s: float
    compile_s: float
    inspected_ops: int
    compiled: tuple[int, int]


class Lap(NamedTuple):
    #: Without the plugin's own time, start-up and compilation.
    net_s: float
    startup_s: float
    compile_s: float
    #: Operators that ran under inspection. If there are any, `net_s` is an upper estimate.
    inspected_ops: int


def lap(start: Mark, end: Mark) -> Lap:
    startup_s, compile_s = end.startup_s - start.startup_s, end.compile_s - start.compile_s
    net_s = end.wall_s - start.wall_s - (end.own_s - start.own_s) - startup_s - compile_s
    return Lap(max(net_s, 0.0), startup_s, compile_s, end.inspected_ops - start.inspected_ops)


class Pausable(Protocol):
    def pause(self) -> None: ...

    def resume(self) -> None: ...


class NetClock(Clock):
    def __init__(self) -> None:
        self.own_s = 0.0
        self.startup_s = 0.0
        self.inspected_ops = 0
        self.compilations = Compilations()
        #: What start-up went on: `startup_s` after each item, its seconds, and its name.
        self.startups: list[tuple[float, float, str]] = []
        #: Above zero while the plugin's own code runs.
        self.busy = 0
        self._entered = 0.0
        #: Books a cost that runs up unseen.
        self.before_mark: Callable[[], None] | None = None
        #: A hook that would slow the plugin's own code, and has no interest in it.
        self.hook: Pausable | None = None

    def mark(self) -> Mark:
        """Inside `with clock`, the clock stands at the moment that block began."""
        wall_s = self._entered if self.busy else Clock.now()
        if self.before_mark is not None:
            self.before_mark()
        compile_s = self.compilations.seconds()
        position = self.compilations.position
        return Mark(wall_s, self.own_s, self.startup_s, compile_s, self.inspected_ops, position)

    def user_s(self) -> float:
        """A clock that stands still in the plugin's own code. Any thread may read it."""
        return (self._entered if self.busy else Clock.now()) - self.own_s - self.startup_s

    def book_startup(self, seconds: float, what: str) -> None:
        self.startup_s += seconds
        if seconds > 0.01:
            self.startups.append((self.startup_s, seconds, what))

    def give_back(self, seconds: float) -> None:
        """This much of the running block was the measured work's after all."""
        self._entered += seconds

    def __enter__(self) -> None:
        """The block is the plugin's own time."""
        if not self.busy:
            self._entered = Clock.now()
        self.busy += 1
        if self.hook is not None and self.busy == 1:
            self.hook.pause()

    def __exit__(self, *_: object) -> None:
        self.busy -= 1
        if not self.busy:
            self.own_s += Clock.now() - self._entered
            if self.hook is not None:
                self.hook.resume()
