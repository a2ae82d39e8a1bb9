"""Reads memory and handles between a loop's steps, as often as their cost allows."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..._checks.growth.rules import LEAK_BYTES_PER_STEP, MIN_STEPS
from ..._model.growth import Levels, Series
from ..._model.metrics import GROWING
from ..clock import Clock
from ..system import host
from . import handles
from .walks import LiveTensors, Objects, Reading

if TYPE_CHECKING:
    from ..instruments import Instruments

_MOST_POINTS = 512
_MOST_PASSES = 256
#: Each reader may take this share of a loop's time,
_TIME_SHARE = 0.0005
#: but a pass gets enough readings to be judged: no gap is over this part of the steps so far.
_SPARSEST = 10
_DENSE_PASSES = 4
_NEARLY = 0.85
#: A level that stands still is read half as often; early in a pass, after this many more steps.
_REST_STEPS = 2
#: A graph that is kept every second or third step still grows.
_LONGEST_PAUSE = 2
_RISING_STEPS = 5


class Trace:
    """A series of bounded length. When it is full, the lower of each two neighbours stays."""

    def __init__(self) -> None:
        self._steps, self._values = array("q"), array("q")
        self._gap = 1

    def add(self, step: int, value: int) -> None:
        steps, values = self._steps, self._values
        if steps and step // self._gap == steps[-1] // self._gap:
            if value < values[-1]:
                steps[-1], values[-1] = step, value
            return
        steps.append(step)
        values.append(value)
        if len(steps) > _MOST_POINTS:
            self._steps, self._values, self._gap = array("q"), array("q"), 2 * self._gap
            for point in zip(steps, values, strict=True):
                self.add(*point)

    def gain(self) -> int:
        return self._values[-1] - min(self._values)

    def series(self) -> Series:
        return Series(tuple(self._steps), tuple(self._values))


def _plain(read: Callable[[], Reading]) -> Callable[[int], Reading]:
    return lambda _: read()


@dataclass
class _Reader:
    #: It is told the step.
    read: Callable[[int], Reading]
    traces: dict[str, Trace]
    first_step: int
    #: No gap between its readings is over this part of the steps so far.
    sparsest: int = _SPARSEST
    last_step: int = 0
    next_s: float = math.inf
    #: A level that gains no more than this a step stands still.
    still: float = -math.inf
    latest: Reading = field(default_factory=dict)
    _rests: bool = False

    def note(self, step: int, reading: Reading) -> None:
        most, self._rests = self.still * (step - self.last_step), self.still >= 0
        for name, value in reading.items():
            self.traces[name].add(step, value)
            if value - self.latest.get(name, value) > most:
                self._rests = False
        self.last_step, self.latest = step, reading

    def due(self, start: int, nearly: float, *, brief: bool) -> float:
        """The step of its next reading, in a pass that began after step `start`.

        `brief` passes cannot be judged one by one, so a level that rests needs no fresh start.
        """
        if brief and self._rests:
            start = 0
        if self.last_step <= start:
            return max(start + 1, self.first_step)
        sparsest = min(self.sparsest, _SPARSEST // 2) if self._rests else self.sparsest
        gap = nearly * (self.last_step - start) / (sparsest - 1)
        return self.last_step + max(gap, _SPARSEST // self.sparsest + _REST_STEPS * self._rests)


class Workers:
    """The own memory of a loader's workers."""

    def __init__(self) -> None:
        #: Of all together, at its highest; and each one's by its rank.
        self.peak = 0
        self.traces: defaultdict[int, Trace] = defaultdict(Trace)
        #: They are looked up anew in each pass.
        self.ids: list[int] = []

    def read(self, step: int) -> Reading:
        self.ids = self.ids or host.worker_ids()
        sizes = [host.worker_memory(pid) or 0 for pid in self.ids]
        # A worker that has ended would look like memory given back.
        if not sizes or not all(sizes):
            return {}
        for rank, size in enumerate(sizes):
            self.traces[rank].add(step, size)
        self.peak = max(self.peak, sum(sizes))
        return {"workers": sum(sizes)}


class LevelSampler:
    def __init__(self, tools: Instruments, *, between_loops: bool = False) -> None:
        """`between_loops`, no workers run, and anything may happen between two readings."""
        self._errors, self._devices, self._graphs = tools.errors, tools.devices, tools.graphs
        self.steps = 0
        self.passes: list[int] = []
        self.pass_count = 0
        self.workers = Workers()
        self.longest_streak = self._streak = self._rising_steps = self._idle_steps = 0
        self._low: Reading = {}
        self._pass_start = 0
        #: When the next reader is due, by the steps and by the clock.
        self._due_step = self._due_s = 0.0
        self._graph_nodes = 0
        self._graph_state = (tools.graphs.backward_calls, len(tools.graphs.tokens))
        self._host: dict[str, Trace] = defaultdict(Trace)
        self._device_traces: dict[str, Trace] = defaultdict(Trace)
        self._handles: dict[str, Trace] = defaultdict(Trace)
        self._live_tensors = LiveTensors()
        # Most loops end too soon for the default rules, which besides pass over the first steps.
        limited = tools.settings.limits_any(*GROWING)
        soon, later = (1, 4) if limited else (3, 6)
        half = _SPARSEST // 2
        objects = Objects(waits=not (limited or between_loops) and host.heap_sees_tensors())
        heap = _Reader(_plain(host.heap), self._host, soon)
        resident = _Reader(_plain(host.resident), self._host, later, half)

        def read_objects(step: int) -> Reading:
            latest = heap.latest.get("heap", 0), resident.latest.get("resident", 0)
            return objects.read(step, *latest)

        self._readers = [
            heap,
            resident,
            _Reader(read_objects, self._host, later, half),
            *([] if between_loops else [_Reader(self.workers.read, self._host, 4, half)]),
            _Reader(_plain(tools.devices.allocated), self._device_traces, soon),
            _Reader(_plain(handles.Hooks(tools.models.parts)), self._handles, soon),
            _Reader(_plain(handles.descriptors), self._handles, later, half),
            _Reader(_plain(handles.threads), self._handles, soon),
            _Reader(_plain(handles.processes), self._handles, 4, _SPARSEST // 3),
        ]
        for reader in () if limited else self._readers:
            reader.still = 0 if reader.traces is self._handles else LEAK_BYTES_PER_STEP / 4
        # They stand in for the heap. Their first reading only counts them, so they never rest.
        if not host.heap_sees_tensors():
            self._readers.append(_Reader(_plain(self._live_tensors), self._host, 4))

    def after_first_backward(self) -> None:
        """The first step's backward pass has already run."""
        graphs = self._graphs
        self._graph_state = (graphs.backward_calls - 1, max(0, len(graphs.tokens) - 1))

    def begin_pass(self) -> None:
        self.pass_count += 1
        if self.pass_count <= _DENSE_PASSES + 1:
            self._due_step = 0
        self._pass_start, self.workers.ids = self.steps, []
        # In a long run, several passes count as one.
        stride = 2 ** max(0, ((self.pass_count - 1) // _MOST_PASSES).bit_length())
        if len(self.passes) >= _MOST_PASSES and (self.pass_count - 1) % stride == 0:
            self.passes = self.passes[::2]
        if (self.pass_count - 1) % stride == 0 and self.passes[-1:] != [self.steps]:
            self.passes.append(self.steps)

    @property
    def has_one_long_pass(self) -> bool:
        return self.steps >= MIN_STEPS and self.passes[1:2] in ([], [self.steps])

    def _kept_tensors(self) -> Reading:
        return self._live_tensors() if "tensors" in self._host else {}

    def count_step(self) -> None:
        self.steps += 1
        self._low.clear()
        (calls, before), graphs = self._graph_state, self._graphs
        alive = len(graphs.tokens)
        self._graph_state, gained = (graphs.backward_calls, alive), alive - before
        self._idle_steps = 0 if gained > 0 else self._idle_steps + (graphs.backward_calls > calls)
        if gained < 0 or self._idle_steps > _LONGEST_PAUSE:
            self._streak = self._rising_steps = 0
        elif gained:
            # Each of a step's backward passes counts, but not what one cycle holds until its end.
            self._streak += gained if self._rising_steps else 1
            self._rising_steps += 1
            if self._rising_steps >= _RISING_STEPS:
                self.longest_streak = max(self.longest_streak, self._streak)
            if self._rising_steps == _RISING_STEPS:
                self._graph_nodes = graphs.nodes_kept()

    def step(self) -> None:
        self.count_step()
        if self.steps >= self._due_step or Clock.now() >= self._due_s:
            self._read()

    def read_between(self, *, all_levels: bool = False) -> None:
        """For steps that are only counted. After many passes, costly readers skip some."""
        self._read(force=all_levels or self.pass_count <= _SPARSEST)

    def _read(self, *, force: bool = False) -> None:
        start = self._pass_start if self.pass_count <= _DENSE_PASSES else 0
        now = Clock.now()
        brief = 0 < start < MIN_STEPS * (self.pass_count - 1) and self.steps - start < MIN_STEPS
        for reader in self._readers:
            # Readers that are nearly due go along: waking them one by one costs more.
            nearly_due = self.steps >= reader.due(start, _NEARLY, brief=brief)
            if force or now >= reader.next_s or nearly_due:
                reading = self._errors.guard("reading memory and handles", reader.read, self.steps)
                reader.note(self.steps, reading or {})
                started, now = now, Clock.now()
                reader.next_s = now + (now - started) / _TIME_SHARE
        self._due_s = self._readers[0].next_s
        self._due_step = min(reader.due(start, 1, brief=brief) for reader in self._readers)

    def read_low(self, heap: Reading) -> None:
        """Between passes: what has been given back by now does not count as held later."""
        for name, value in (heap | self._kept_tensors() | self._devices.allocated()).items():
            self._low[name] = min(value, self._low.get(name, value))

    def has_risen(self, memory_bytes: float, handles: float = math.inf) -> bool:
        """Whether any level stands that far above its lowest. It is far cheaper than judging."""
        memory = (*self._host.items(), *self._device_traces.items())
        return any(t.gain() > memory_bytes for name, t in memory if name != "mapped") or any(
            trace.gain() > handles for trace in self._handles.values()
        )

    def levels(self, *, ended: bool) -> Levels:
        """What has been read, with the present levels as the final ones if the work has `ended`."""
        final: Reading = {}
        if ended:
            self._live_tensors.expire()
            on_host = (host.heap, host.objects, host.resident, self._kept_tensors)
            for read in (*on_host, self._devices.allocated):
                final.update(self._errors.guard("reading memory and handles", read) or {})
        return Levels(
            steps=self.steps,
            passes=tuple(start for start in self.passes if start < self.steps),
            host={name: trace.series() for name, trace in self._host.items()},
            devices={name: trace.series() for name, trace in self._device_traces.items()},
            handles={name: trace.series() for name, trace in self._handles.items()},
            final={name: min(value, self._low.get(name, value)) for name, value in final.items()},
            graph_steps=self.longest_streak,
            graph_nodes=self._graph_nodes,
            each_worker=tuple(trace.series() for trace in self.workers.traces.values()),
        )
