"""A light sampler: where the measured thread is, and how much memory is resident."""

from __future__ import annotations

import _thread
import contextlib
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType

from ..clock import Clock
from ..patching import Listening
from ..system import collector, forks, host, machine_load
from .frames import TORCH as TORCH
from .frames import Stack as Stack
from .frames import file_name as file_name
from .frames import in_stdlib as in_stdlib
from .frames import is_ours as is_ours
from .frames import stack_of
from .on_host import ON_HOST, is_on_host

INTERVAL_S = 0.02
_KEEN_INTERVAL_S = 0.002
_RELAXED_INTERVAL_S = 0.08
_RESTING_INTERVAL_S = 0.5
#: Python code keeps the GIL for 5 ms and an operator gives it up at once, so shorter stretches of
#: Python are billed to the operator that follows them. A close look shortens that wait to this.
_SWITCH_S = 53e-6
_PROGRESS_S = 10.0
_MOST_STACKS = 2000


def other_threads() -> dict[int, FrameType]:
    """The innermost frame of each."""
    # Before Python 3.12, a collection that starts inside `_current_frames` can deadlock.
    with collector.paused() if sys.version_info < (3, 12) else contextlib.nullcontext():
        frames = sys._current_frames()
        # This frame would close a cycle, which keeps every thread's locals until a collection. One
        # in a forked loader worker frees pinned memory there, and CUDA aborts the worker.
        del frames[_thread.get_ident()]
        # Python 3.11 makes a caller's frame when first asked. A collection at that moment can let
        # its thread move on, and memory is then corrupted. So all of them are made here.
        frame: FrameType | None
        for frame in frames.values() if sys.version_info[:2] == (3, 11) else ():
            while frame is not None:
                frame = frame.f_back
    return frames


@dataclass(eq=False)
class Profile:
    """What the sampler saw during one measurement."""

    name: str
    #: The part of the measurement that is running. Stacks are kept by it; None keeps none.
    part: str | None = "all"
    #: For the progress line.
    status: Callable[[], str] | None = None
    seconds: dict[str, dict[Stack, float]] = field(default_factory=dict)
    #: The time between the latest samples.
    grain_s: float = INTERVAL_S
    #: The sum of the samples' seconds, and of their squares.
    weights: tuple[float, float] = (0.0, 0.0)
    peak_ram: int = 0
    announce_at: float = 0.0
    opened_at: float = 0.0

    @property
    def worth(self) -> float:
        """How many evenly spaced samples would say as much. On a busy machine they come late."""
        total, squares = self.weights
        return total**2 / squares if squares else 0.0

    def merge(self, part: str, samples: dict[Stack, float]) -> None:
        table = self.seconds.setdefault(part, {})
        for stack, seconds in list(samples.items()):
            if stack in table or len(table) < _MOST_STACKS:
                table[stack] = table.get(stack, 0.0) + seconds

    def take_step(self) -> dict[Stack, float]:
        """What was seen since this was last asked, the wait for a batch included."""
        if waited := self.seconds.pop("fetch", None):
            self.merge("wait", waited)
            self.merge("step", waited)
        return self.seconds.pop("step", {})


class Sampler:
    """Its thread is unknown to `threading`, so a test that counts threads does not see it."""

    def __init__(self, listening: Listening, announce: Callable[[str], None]) -> None:
        self._clock, self._thread, self._announce = listening.clock, listening.thread, announce
        self.errors = listening.errors
        self._open: list[Profile] = []
        self._stop, self._stopped = _thread.allocate_lock(), _thread.allocate_lock()
        self._absence: forks.Absence | None = None
        self._task, self._samples = "", 0
        self._announced, self._close_until = -_PROGRESS_S, -math.inf
        self._ending, self._usual_switch_s, self._close_interval_s = False, 0.0, _KEEN_INTERVAL_S
        #: Set when a limit depends on catching a short peak of resident memory.
        self.keen = False
        #: Set while repeats are timed, which even a light sampler would disturb.
        self.resting = False
        #: Set while a loop is in a steady state, where samples add up anyway.
        self.relaxed = False
        #: Set while the user's code prepares a call, which is no part of it.
        self.aside = False
        #: Whether an accelerator's runtime has started.
        self.accelerated: Callable[[], bool] = bool

    def open(self, profile: Profile, *, quiet: bool = False) -> None:
        """A `quiet` profile gets no progress line."""
        profile.opened_at = Clock.now()
        profile.announce_at = float("inf") if quiet else profile.opened_at + _PROGRESS_S
        self._open = [*self._open, profile]
        self.resume()

    def resume(self) -> None:
        if self._open and self._absence is None:
            self._start()
            self._absence = forks.Absence(self._end, self._start)

    def look_closely(self, seconds: float, interval_s: float = _KEEN_INTERVAL_S) -> None:
        """For so long, samples are dense and exact, which slows the work by a few percent."""
        was_close, self._close_until = self._is_close, Clock.now() + seconds
        self._close_interval_s = interval_s
        if not was_close:
            self._wake()

    @property
    def _is_close(self) -> bool:
        return Clock.now() < self._close_until

    def _wake(self) -> None:
        if self._stop.locked():
            self._stop.release()

    def _start(self) -> None:
        if self._stop.acquire(blocking=False) and self._stopped.acquire(blocking=False):
            self._ending = False
            _thread.start_new_thread(self._run, ())

    def _end(self) -> str:
        self._ending = True
        self._wake()
        if self._stopped.acquire(timeout=5):
            self._stopped.release()
        return self._task

    def close(self, profile: Profile) -> None:
        self._open = [each for each in self._open if each is not profile]

    def stop(self) -> None:
        absence, self._absence = self._absence, None
        if absence is not None:
            absence.close()
            if self._thread.ident is not None:
                self._end()

    @property
    def _interval_s(self) -> float:
        if self.keen or self._is_close:
            return self._close_interval_s
        return _RELAXED_INTERVAL_S if self.resting or self.relaxed else INTERVAL_S

    def _hurry(self, wanted: bool) -> None:
        """An interval that the test has set meanwhile stays."""
        now_s = sys.getswitchinterval()
        if abs(now_s - _SWITCH_S) < 2e-6:
            if not wanted and self._usual_switch_s:
                sys.setswitchinterval(self._usual_switch_s + 1e-7)  # it rounds down
        elif wanted and now_s > _SWITCH_S:
            self._usual_switch_s = now_s
            sys.setswitchinterval(_SWITCH_S)

    def _run(self) -> None:
        sampled, last = Clock.now(), self._clock.user_s()
        task = self._task = str(_thread.get_native_id())
        machine_load.own_threads.add(task)
        try:
            while not ((woken := self._stop.acquire(timeout=self._interval_s)) and self._ending):
                now, user_s, close = Clock.now(), self._clock.user_s(), self._is_close
                due = close or not self.resting or now - sampled > _RESTING_INTERVAL_S
                if due and not woken:
                    # A C call that holds the GIL delays a sample, which then stands for all of it.
                    self.errors.guard("sampling stacks", self._sample, now, user_s - last)
                    sampled = now
                last = user_s
                self._hurry(close)
            self._stop.release()
        finally:
            self._hurry(False)
            machine_load.own_threads.discard(task)
            self._stopped.release()

    def _current(self) -> Stack:
        frame = other_threads().get(self._thread.ident or 0)
        stack = stack_of(frame)
        on_host = frame and stack and self.accelerated() and is_on_host(frame, stack)
        return (*stack, ON_HOST) if on_host else stack

    @property
    def _is_theirs(self) -> bool:
        return not (self._clock.busy or self._thread.importing or self.aside)

    def _sample(self, now: float, seconds: float) -> None:
        profiles = self._open
        if not profiles:
            return
        theirs = seconds > 0 and self._is_theirs
        parts = [each.part for each in profiles]
        stack = self._current()
        # The GIL may have been away until the plugin's next turn, under the loop's own line.
        theirs = theirs and self._is_theirs
        for profile, part in zip(profiles, parts, strict=True):
            if theirs and part is not None and profile.part == part:
                profile.merge(part, {stack: min(seconds, now - profile.opened_at)})
                profile.grain_s, (total, squares) = self._interval_s, profile.weights
                profile.weights = total + seconds, squares + seconds**2
        # Reading a file gives up the GIL, and taking it back stops the measured thread again.
        self._samples, every = self._samples + 1, 40 if self._is_close else 4
        resident = host.resident_set() if self.keen or self._samples % every == 1 else 0
        for profile in profiles:
            profile.peak_ram = max(profile.peak_ram, resident)
        due = [each for each in profiles if now >= each.announce_at]
        for profile in due:
            profile.announce_at = now + max(_PROGRESS_S, (now - profile.opened_at) / 2)
        if due and now - self._announced > _PROGRESS_S / 2:
            self._announced = now
            self._announce(_progress(due[-1], stack, now))


def _progress(profile: Profile, stack: Stack, now: float) -> str:
    text = f"{profile.name} has run for {now - profile.opened_at:.0f} s"
    if (status := profile.status) is not None:
        text += f", {status()}"
    if stack:
        text += f", now in {stack[0][0].co_name} ({file_name(stack[0][0])})"
    return text
