"""A light sampler: where the measured thread is, and how much memory is resident."""

from __future__ import annotations

import _thread
import contextlib
import dis
import functools
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, FrameType, ModuleType

import torch

from ..clock import Clock
from ..patching import Listening
from ..system import forks, host, machine_load

#: Innermost first.
Stack = tuple[CodeType, ...]
#: Ends a stack that was taken beside a running accelerator, and cannot have been launching on it.
ON_HOST = compile("None", "<on the host>", "eval")

_INTERVAL_S = 0.02
_KEEN_INTERVAL_S = 0.002
_RELAXED_INTERVAL_S = 0.08
_RESTING_INTERVAL_S = 0.5
_PROGRESS_S = 10.0
_MOST_STACKS = 1000
_PACKAGE = __file__.rsplit(os.sep, 3)[0] + os.sep
_RUNNERS = tuple(f"{os.sep}{name}{os.sep}" for name in ("_pytest", "pluggy"))
_STDLIB = dis.__file__.rpartition(os.sep)[0]
#: Triton compiles and tunes a kernel in Python, at its first launch. The others wait for a
#: thread or a compiler that may be doing so.
_ELSEWHERE = re.compile(r"[\\/]((triton|asyncio|concurrent)[\\/]|(queue|subprocess)\.py$)")
#: The folder of torch's source files.
TORCH = torch.__file__.rpartition(os.sep)[0] + os.sep
#: Python hands its lock to another thread at these, so a loop of plain code is found there.
_PLAIN = ("JUMP", "POP_JUMP", "FOR_ITER", "RESUME")
#: These call whatever they are given, which may be an operator.
_RELAYS = ("builtins", "functools", "itertools", "operator", "_functools", "_operator")


def file_name(code: CodeType) -> str:
    return code.co_filename.rpartition(os.sep)[2]


def in_stdlib(code: CodeType) -> bool:
    return code.co_filename.startswith(_STDLIB) and "-packages" not in code.co_filename


def is_ours(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def other_threads() -> dict[int, FrameType]:
    """The innermost frame of each."""
    # Before Python 3.12, a collection that starts inside `_current_frames` can deadlock.
    with host.collector_paused() if sys.version_info < (3, 12) else contextlib.nullcontext():
        frames = sys._current_frames()
    # This frame would close a cycle, which keeps every thread's locals until a collection. One
    # that comes in a forked loader worker frees pinned memory there, and CUDA aborts the worker.
    del frames[_thread.get_ident()]
    return frames


def _stack(frame: FrameType | None) -> Stack:
    codes = []
    while frame is not None and not any(part in frame.f_code.co_filename for part in _RUNNERS):
        if not is_ours(frame.f_code):
            codes.append(frame.f_code)
        frame = frame.f_back
    return tuple(codes)


@functools.lru_cache(maxsize=256)
def _instruction(code: CodeType, offset: int) -> tuple[str, str]:
    """Its name, and for a call such as `time.sleep(1)` the global that the call begins with."""
    earlier = [each for each in dis.get_instructions(code) if each.offset <= offset]
    if not earlier:
        return "RESUME", ""
    current = earlier[-1]
    if sys.version_info >= (3, 11) and "CALL" in current.opname and current.positions:
        start = current.positions.lineno, current.positions.col_offset
        for each in earlier:
            at = each.positions
            if each.opname == "LOAD_GLOBAL" and at and (at.lineno, at.col_offset) == start:
                return current.opname, each.argval
    return current.opname, ""


def _launches_nothing(callee: object) -> bool:
    if type(callee) is ModuleType:
        module = callee.__name__
    elif type(callee) is BuiltinFunctionType:
        module = callee.__module__ or ""
    else:
        return False
    package = module.partition(".")[0]
    return package == "numpy" or (package in sys.stdlib_module_names and package not in _RELAYS)


def is_on_host(frame: FrameType, stack: tuple[CodeType, ...]) -> bool:
    """True only where the innermost `frame` is surely not launching a kernel, by its bytecode."""
    code = frame.f_code
    if code.co_filename.startswith(TORCH) or any(
        _ELSEWHERE.search(each.co_filename) for each in stack
    ):
        return False
    if in_stdlib(code):
        return file_name(code) != "threading.py"
    name, callee = _instruction(code, frame.f_lasti)
    return name.startswith(_PLAIN) or _launches_nothing(frame.f_globals.get(callee))


@dataclass(eq=False)
class Profile:
    """What the sampler saw during one measurement."""

    name: str
    #: The part of the measurement that is running. Stacks are kept by it; None keeps none.
    part: str | None = "all"
    #: For the progress line.
    status: Callable[[], str] | None = None
    seconds: dict[str, dict[Stack, float]] = field(default_factory=dict)
    peak_ram: int = 0
    announce_at: float = 0.0
    opened_at: float = 0.0

    def merge(self, part: str, samples: dict[Stack, float]) -> None:
        table = self.seconds.setdefault(part, {})
        for stack, seconds in list(samples.items()):
            if stack in table or len(table) < _MOST_STACKS:
                table[stack] = table.get(stack, 0.0) + seconds


class Sampler:
    """Its thread is unknown to `threading`, so a test that counts threads does not see it."""

    def __init__(self, listening: Listening, announce: Callable[[str], None]) -> None:
        self._clock, self._thread, self._announce = listening.clock, listening.thread, announce
        self.errors = listening.errors
        self._open: list[Profile] = []
        self._stop, self._stopped = _thread.allocate_lock(), _thread.allocate_lock()
        self._absence: forks.Absence | None = None
        self._task, self._samples = "", 0
        self._announced = -_PROGRESS_S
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

    def _start(self) -> None:
        if self._stop.acquire(blocking=False) and self._stopped.acquire(blocking=False):
            _thread.start_new_thread(self._run, ())

    def _end(self) -> str:
        if self._stop.locked():
            self._stop.release()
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
        if self.keen:
            return _KEEN_INTERVAL_S
        return _RELAXED_INTERVAL_S if self.resting or self.relaxed else _INTERVAL_S

    def _run(self) -> None:
        last = sampled = Clock.now()
        task = self._task = str(_thread.get_native_id())
        machine_load.own_threads.add(task)
        try:
            while not self._stop.acquire(timeout=self._interval_s):
                now = Clock.now()
                if not self.resting or now - sampled > _RESTING_INTERVAL_S:
                    self.errors.guard("sampling stacks", self._sample, now, now - last)
                    sampled = now
                last = now
            self._stop.release()
        finally:
            machine_load.own_threads.discard(task)
            self._stopped.release()

    def _current(self) -> Stack:
        frame = other_threads().get(self._thread.ident or 0)
        stack = _stack(frame)
        on_host = frame and stack and self.accelerated() and is_on_host(frame, stack)
        return (*stack, ON_HOST) if on_host else stack

    def _sample(self, now: float, seconds: float) -> None:
        profiles = self._open
        if not profiles:
            return
        theirs = not (self._clock.busy or self._thread.importing or self.aside)
        parts = [each.part for each in profiles]
        stack = self._current()
        for profile, part in zip(profiles, parts, strict=True):
            if theirs and part is not None and profile.part == part:
                profile.merge(part, {stack: min(seconds, now - profile.opened_at)})
        # Reading a file gives up the GIL, and taking it back stops the measured thread again.
        self._samples += 1
        resident = host.resident_set() if self.keen or self._samples % 4 == 1 else 0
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
    if profile.status is not None:
        text += f", {profile.status()}"
    if stack:
        text += f", now in {stack[0].co_name} ({file_name(stack[0])})"
    return text
