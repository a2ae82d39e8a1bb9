"""Which of a loop's steps are inspected. It goes by their numbers, never by the clock."""

from __future__ import annotations

from .._model.record import Record
from .._probes import models
from .._probes.operators.tally import Tally
from . import counts
from .meter import Meter
from .scans import Scans, report

_SAMPLES = 3
#: Where chance may steer the work, a few samples could agree by luck.
_STEERED_SAMPLES = 6
#: A loop that is interrupted at every step is left alone after this many tries.
_MOST_TRIES = 12
_LONGEST_CYCLE = 64


class Schedule:
    def __init__(self, meter: Meter, record: Record, scans: Scans, first: int | None) -> None:
        self._meter, self._record, self._scans = meter, record, scans
        self.first = first if meter.pacer.inspects else None
        self.counted: list[counts.Counted] = []
        #: Steps after those, where they were uneven.
        self.later: list[counts.Counted] = []
        #: The signature of the step's batch, for its driver to set while `inspecting`.
        self.inputs = ""
        self._tally: Tally | None = None
        self._began = self._tries = 0
        self._wanted = _SAMPLES
        self._updates = meter.optimizers.steps
        self._backwards = meter.graphs.backward_calls
        #: Once an optimizer has stepped, a sample runs from one of its steps to the next.
        self._trains = False
        self._at_boundary, self._follows = True, False
        self._scans_on = meter.settings.limit("denormals", record.name) is not None

    @property
    def inspecting(self) -> bool:
        return self._tally is not None

    @property
    def _is_due(self) -> bool:
        follows = self._follows and _SAMPLES <= len(self.counted + self.later) < _STEERED_SAMPLES
        return self._tries < _MOST_TRIES and (len(self.counted) < self._wanted or follows)

    @property
    def is_done(self) -> bool:
        """Whether no later step will be inspected."""
        # A loop that runs backward may yet turn out to accumulate for an optimizer.
        known = self._trains or self._meter.graphs.backward_calls == self._backwards
        return self.first is None or (
            not self._is_due and known and not (self._scans_on or self.inspecting)
        )

    def trains_already(self) -> None:
        """Each step of this loop ends with an optimizer's, the first one too."""
        self._trains, self._updates = True, self._updates - 1

    def before_step(self, number: int) -> None:
        if self._tally is not None or self.first is None or number < self.first:
            return
        # A limit on denormals covers activations, which may underflow late.
        rescan = self._scans_on and number >= 16 and number & (number - 1) == 0
        if (self._is_due or rescan) and self._at_boundary:
            self._tries += 1
            self._began, self.inputs = number, ""
            start = self._meter.inspector.start
            self._tally = self._meter.errors.guard(
                "inspecting", start, scan=rescan or not self.counted
            )

    def after_step(self, number: int, *, compiled: bool) -> None:
        meter = self._meter
        stepped, self._updates = meter.optimizers.steps > self._updates, meter.optimizers.steps
        if stepped and not self._trains:
            self._trains = True
            if number > 1:  # what was sampled so far were parts of an accumulation cycle
                self.counted.clear()
                self.later.clear()
                self._tries, self._wanted = 0, 2 if number <= 4 else 1
                self.abort()
        self._at_boundary = stepped or not self._trains
        if self._tally is None:
            return
        length = number - self._began + 1
        if compiled or length > _LONGEST_CYCLE:
            self.abort()
        elif self._at_boundary:
            tally, self._tally = self._tally, None
            meter.inspector.stop(tally)
            meter.errors.guard("counting operators", self._take, tally, number, length)

    def _take(self, tally: Tally, number: int, length: int) -> None:
        counted = counts.count(self._meter, tally, self.inputs, length)
        self._note_models(tally)
        if counted is not None and not tally.skipped and len(self.counted) < self._wanted:
            self.counted.append(counted)
            # A third sample only serves to choose between two that differ.
            first = self.counted[0]
            same = (counted.metrics, counted.inputs) == (first.metrics, first.inputs)
            if len(self.counted) == 2 and same and not counted.steered:
                self._wanted = 2
            elif counted.steered and length == 1:
                self._wanted = _STEERED_SAMPLES
            self._follows = counts.want_more(self.counted)
        elif counted is not None and not tally.skipped and self._is_due:
            self.later.append(counted)
        if tally.values is not None:
            report(self._record, [counted.activations if counted else None])
            self._scans.scan(number, tally.values)

    def _note_models(self, tally: Tally) -> None:
        for model in models.roots(tally.modules.values()):
            self._meter.models.add(model)
            self._scans.used.add(model)
            self._record.recorded_graph |= any(w.requires_grad for w in model.parameters())

    def begin_pass(self) -> None:
        """What optimizers did between its passes is another loop's work."""
        self._backwards = self._meter.graphs.backward_calls
        self._updates = self._meter.optimizers.steps

    def end_pass(self) -> None:
        self.abort()
        # The next pass begins a new cycle, whatever this one left over.
        self._at_boundary = True

    def abort(self) -> None:
        if self._tally is not None:
            tally, self._tally = self._tally, None
            self._meter.inspector.stop(tally)
            self._note_models(tally)
            if not tally.ops:
                self._tries -= 1
