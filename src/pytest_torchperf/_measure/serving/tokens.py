"""Divides each generation into one step of `prefill` and the steps of `decode`."""

from __future__ import annotations

import contextlib
import itertools
import statistics
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from typing import Any

from ..._model.serving import Generated, TokenCost
from ..._probes import models
from ..._probes.clock import Mark, lap
from ..._probes.operators.probe import CountProbe
from ..._probes.operators.tally import Tally
from ..._probes.timing.times import Steady
from ..recorder import Recorder
from ..saved_state import Undo, torch_generators
from .landmarks import Landmarks

__tracebackhide__ = True
_DOING = "telling tokens apart"
MOST_ITEMS = 10_000
#: The latest generations, whose times are kept token by token.
_KEPT = 15


def drained(result: Any, on_item: Callable[[], object] = lambda: None) -> Any:
    """An iterator's items as a list, and any other result as it is."""
    if not isinstance(result, Iterator):
        return result
    items: list[Any] = []
    for item in result:
        on_item()
        if len(items) == MOST_ITEMS:
            getattr(result, "close", bool)()
            raise ValueError(
                f"generate stopped the iterator at its limit of {MOST_ITEMS:,} items, since it may "
                "never end. Give it an end, as with itertools.islice(tokens, 32)"
            )
        items.append(item)
    return items


def _cost_so_far(tally: Tally) -> TokenCost:
    def is_dense(owner: int | str, operator: str) -> bool:
        if operator == "mm":  # attention over one sequence may use it too
            module = tally.modules.get(owner) if isinstance(owner, int) else None
            return module is not None and any(models.own_tensors(module))
        return "bmm" not in operator and "attention" not in operator

    return TokenCost(
        sum(tally.flops.values()),
        sum(flops for maker, flops in tally.flops.items() if is_dense(*maker[:2])),
        sum(tally.allocated.values()),
        sum(size for maker, size in tally.allocated.items() if maker[1] == "cat"),
    )


class Tokens:
    """A token lasts until the model's next call, so it includes sampling and streaming.

    While `decode` is inspected, all its tokens make one step, which gives their mean counts.
    """

    def __init__(self, fn: Callable[..., Any], prefill: Recorder, decode: Recorder) -> None:
        self._fn, self._prefill, self._decode = fn, prefill, decode
        self._tools = prefill.scope.tools
        self.landmarks = Landmarks(self._tools, self._on_token)
        #: What the first generation showed.
        self.first: Generated | None = None
        #: Whether generations are steps. If not, only `focus` is profiled.
        self.recorded = False
        self.focus: Recorder | None = None
        #: Told each token's steady time, as long as it returns True.
        self.pace: Callable[[float | None], bool | None] | None = None
        #: How many of the latest generations made no later token, though the first one did.
        self.barren = 0
        self._rewind: list[Undo] = []
        self._made, self._together = 0, False
        #: By token, allocated at once: one that grew with each generation would count as growth.
        self._seconds: dict[int, array[float]] = defaultdict(lambda: array("d", [-1]) * _KEPT)
        self._totals: list[TokenCost] = []
        self._costs: tuple[TokenCost, ...] = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.first is None:
            return self._learn(args, kwargs)
        tell, restore = self._tools.listening.tell, list[Undo]()
        try:
            restore = tell(_DOING, self._begin, args, kwargs) or []
            result = drained(self._fn(*args, **kwargs), lambda: tell(_DOING, self._on_token))
            tell(_DOING, self._end)
            return result
        finally:
            tell(_DOING, self._leave, restore)

    def _learn(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """What a token is shows only at the end, so these steps are booked afterwards."""
        tools, tell, marks = self._tools, self._tools.listening.tell, list[Mark]()
        self.first = Generated(0)
        with contextlib.ExitStack() as learning:
            tell(_DOING, learning.enter_context, self.landmarks.learning())
            self._rewind = tell(_DOING, torch_generators, (*args, *kwargs.values())) or []
            tell(_DOING, self._prefill.begin)
            made = self._fn(*args, **kwargs)
            result = drained(made, lambda: tell(_DOING, lambda: marks.append(tools.mark())))
            ended = tell(_DOING, tools.mark)
        tell(_DOING, self._book_first, marks if result is not made else None, ended)
        return result

    def _book_first(self, items: list[Mark] | None, ended: Mark) -> None:
        if items is None:
            begins, ran = self.landmarks.learn()
            ends = [*begins, ended] if ran else []
        else:
            self.landmarks.forget()
            ends = items
        self.first, decode = Generated(len(ends), by_items=items is not None), self._decode
        self._prefill.end(ends[0] if ends else ended)
        decode.scope.plan = replace(decode.scope.plan, cold=max(1, len(ends) - 1))
        if len(ends) < 2:
            decode.scope.plan = replace(decode.scope.plan, inspections=0)
        for start, end in itertools.pairwise(ends):
            decode.begin(start)
            decode.step.whole = end is not ended or len(ends) == 2
            decode.end(end)
        self._leave([])

    def _begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Undo]:
        """Each generation samples what the first did. Returns what undoes that."""
        restore = torch_generators((*args, *kwargs.values()))
        for rewind in self._rewind:
            rewind()
        self._made, self._totals = 0, []
        self.landmarks.listen(on=True)
        if self.recorded:
            self._prefill.begin()
            self._prefill.given(args, kwargs)
        else:
            self._tools.sampler.aside = self.focus is self._decode
        return restore

    def _on_token(self) -> None:
        """A token has been made, and the next one may begin."""
        self._made += 1
        prefill, decode = self._prefill, self._decode
        if not self.recorded:
            self._tools.sampler.aside = self.focus is prefill
        elif self._made == 1:
            prefill.end()
            prefill.scope.profile.part, self._together = None, decode.is_inspecting
            # What the model is given for a later token is the code's choice, and not the test's.
            decode.begin(inputs=next((each.inputs for each in prefill.scope.counted), "") or "none")
        elif self._together:
            self._note_cost()
        else:
            self._end_token()
            decode.begin()

    def _note_cost(self) -> None:
        if (counts := self._decode.probe(CountProbe)) and counts.tally is not None:
            self._totals.append(_cost_so_far(counts.tally))

    def _end_token(self) -> None:
        step = self._decode.end()
        if step.steady:
            self._seconds[self._made][self._prefill.scope.steps % _KEPT] = step.spent.net_s
        if self.pace and not self.pace(step.spent.net_s if step.steady else None):
            self.pace = None

    def _end(self) -> None:
        decode, by_items = self._decode, self.first is not None and self.first.by_items
        is_barren = self._made <= by_items and decode.scope.steps
        self.barren = self.barren + 1 if is_barren else 0
        if not self.recorded or not self._made:
            self._prefill.end()
            return
        self._made += not by_items
        if (later := self._made - 1) and self._together:
            if not by_items:
                self._note_cost()
            decode.step.calls, end = later, self._tools.mark()
            if decode.end(end, net_s=lap(decode.started, end).net_s / later).counted:
                totals = [(0, 0, 0, 0), *map(astuple, self._totals)]
                self._costs = tuple(
                    TokenCost(*(now - then for then, now in zip(*pair, strict=True)))
                    for pair in itertools.pairwise(totals)
                )
        elif not by_items:
            # The last token's time holds whatever follows the loop, such as making text of it.
            decode.step.whole = later == 1
            self._end_token()

    def _leave(self, restore: list[Undo]) -> None:
        self.landmarks.listen(on=False)
        self._tools.sampler.aside = False
        for part in (self._prefill, self._decode) if self.recorded else ():
            part.cancel()
            part.scope.profile.part = None
        for undo in restore:
            undo()

    def course(self) -> Generated:
        medians = Steady()
        for number, times in sorted(self._seconds.items()):
            medians.add(number, statistics.median(each for each in times if each >= 0))
        seconds = tuple(sorted(medians.plotted().items()))
        return replace(self.first or Generated(0), seconds=seconds, costs=self._costs)
