"""`torchperf.generate`: whole generations, repeated as `forward` repeats a call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from ..._model.observation import Evidence
from ..._probes.clock import Clock
from .. import plans
from ..caller import Caller
from ..forward import Action, Experiment
from ..recorder import Recorder
from ..recording import Recording
from .divided import Divided, named
from .tokens import Tokens

#: Against a ref, each time of `prefill` costs a whole generation. It gets this many, and more
#: only for this long.
_PAIRED_PREFILLS, _PAIRED_PREFILL_S = 12, 3.0
#: After so many generations in a row with no later token, `decode` is not going to get any.
_MOST_BARREN = 8


def _batch(result: Any, given: list[Any], tokens: int, *, by_items: bool) -> int:
    """How many sequences were made at once. The model's own batch would count each beam."""
    made = result.get("sequences") if isinstance(result, Mapping) else result
    if by_items and isinstance(first := result[0], Tensor) and first.dim():
        return first.size(0)
    if isinstance(made, Tensor) and made.dim() == 2 and made.size(1) >= tokens:
        return made.size(0)
    inputs = (v for each in given for v in (each.values() if isinstance(each, Mapping) else [each]))
    return next((each.size(0) for each in inputs if isinstance(each, Tensor) and each.dim() > 1), 1)


class Generation(Divided):
    def __init__(
        self,
        recording: Recording,
        caller: Caller,
        name: str | None,
        most_calls: int | None,
        items: int | None,
    ) -> None:
        plan = plans.generation(most_calls)
        self._prefill, self._decode = parts = [
            recording.record(plans.part(kind, plan), named(name, kind))
            for kind in ("prefill", "decode")
        ]
        self._prefill.scope.items = self._decode.scope.items = items
        super().__init__(recording, plan, caller, most_calls, parts, grows=self._prefill)
        self._tokens = caller.run = Tokens(caller.run, self._prefill, self._decode)
        self._tokens.recorded = True
        self._paced = self._prefills = 0
        self._prefills_began = 0.0

    def _call(self) -> None:
        __tracebackhide__ = True
        super()._call()
        if self._tokens.barren >= _MOST_BARREN:
            self._most_calls = self._caller.calls

    def _experiment(self, experiment: Experiment, part: Recorder) -> Iterator[Action]:
        tokens = self._tokens
        for action in experiment(part, self._caller):
            tokens.recorded, tokens.focus = False, part
            try:
                yield action
            finally:
                tokens.recorded, tokens.focus = True, None

    def turn(self, *, first: bool) -> bool | None:
        """Turns are taken at each token, and when `decode` has had enough, at each generation."""
        pacer, tokens, (prefill, decode) = self._tools.pacer, self._tokens, self.parts
        if first and decode.recorder.scope.steps:
            tokens.pace, self._paced = partial(pacer.turn, decode.name), -1
            if not tokens.pace(None):
                tokens.pace = None
        if tokens.pace and decode.steady.count > self._paced:
            self._paced = decode.steady.count
            return True
        tokens.pace, self._prefills = None, self._prefills + 1
        if self._prefills == 1:
            self._prefills_began = Clock.now()
        told = pacer.turn(prefill.name, prefill.last_s if self._prefills > 1 else None)
        spent_s = Clock.now() - self._prefills_began
        return told and (self._prefills <= _PAIRED_PREFILLS or spent_s < _PAIRED_PREFILL_S)

    def _read(self, result: Any) -> None:
        super()._read(result)
        course, scope = self._tokens.course(), self._decode.scope
        if course.tokens > 1 and scope.items is None:
            given = [value for _, value in self._caller.given()[1:]]
            scope.items = _batch(result, given, course.tokens, by_items=course.by_items)

    def _close(self) -> None:
        self._tokens.landmarks.forget()
        super()._close()

    def _conclude(self) -> None:
        course, decode = self._tokens.course(), self._decode
        if not decode.scope.steps:
            self._recording.discard(decode)
            self._prefill.supply(Evidence(generated=course if self._prefill.scope.steps else None))
            return
        if self._tokens.barren >= min(_MOST_BARREN, self._caller.calls - 1) > 0:
            course = replace(course, repeats=False)
        seen, later = decode.observe(), max(1, course.tokens - 1)
        # Means over generations of different lengths are not comparable.
        length = {"the end of the generation": f"{course.tokens} tokens"}
        decode.supply(
            Evidence(
                work=seen.work and replace(seen.work, decisions=seen.work.decisions | length),
                module_times={name: own / later for name, own in seen.module_times.items()},
                generated=course,
            )
        )


def measure_generation(
    recording: Recording,
    caller: Caller,
    name: str | None,
    most_calls: int | None,
    items: int | None,
) -> Any:
    __tracebackhide__ = True
    with recording.pause_watching():
        with recording.tools.clock:
            generation = Generation(recording, caller, name, most_calls, items)
        return generation.run()
