"""What tells the slowest steady calls from the others. It is kept only for a limit on `p95`."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict, deque
from collections.abc import Mapping

from ..._model.observation import Evidence
from ..._model.serving import Tail, p95
from .hotspots import hotspots
from .stacks import Stack
from .times import SPIKE, Steady

_MOST_SAMPLED = 2000
#: Slow calls come regularly if this share of the gaps between them is of one length.
_REGULAR = 0.7


def _period(numbers: list[int]) -> int:
    gaps = [later - earlier for earlier, later in itertools.pairwise(numbers)]
    usual = statistics.mode(gaps) if len(gaps) > 2 else 0
    return usual if usual > 1 and gaps.count(usual) >= _REGULAR * len(gaps) else 0


class SlowCalls:
    def __init__(self) -> None:
        #: The calls in which stacks were sampled: seconds less any wait, and the stacks.
        self._sampled: deque[tuple[float, Mapping[Stack, float]]] = deque(maxlen=_MOST_SAMPLED)

    def add(self, calm_s: float, stacks: Mapping[Stack, float]) -> None:
        self._sampled.append((calm_s, stacks))

    def _only_in_slow(self, from_s: float, odds: float) -> dict[Stack, float]:
        """Each stack's seconds in the slow calls, above what as many of the others spent in it."""
        excess: dict[Stack, float] = defaultdict(float)
        for calm_s, stacks in self._sampled:
            for stack, spent in list(stacks.items()):
                excess[stack] += spent if calm_s > from_s else -spent * odds
        return {stack: spent for stack, spent in excess.items() if spent > 0}

    def evidence(self, steady: Steady) -> Evidence:
        calm = [time - wait for time, wait in zip(steady.seconds, steady.stalls, strict=True)]
        usual_s, calm_s = statistics.median(calm), p95(calm)
        if calm_s <= usual_s * SPIKE:
            return Evidence(tail=Tail(steady.count, steady.median_s, calm_s))
        from_s = (usual_s + calm_s) / 2
        slow = {n: time for n, time in zip(steady.numbers, calm, strict=True) if time > from_s}
        slow_s, is_whole = statistics.median(slow.values()), len(calm) == steady.count
        tail = Tail(
            steady.count,
            steady.median_s,
            calm_s,
            slow=round(len(slow) / len(calm) * steady.count),
            slow_s=slow_s,
            period=_period(list(slow)) if is_whole else 0,
        )
        stacks = self._only_in_slow(from_s, len(slow) / (len(calm) - len(slow)))
        return Evidence(tail=tail, hotspots={"p95": hotspots(stacks, slow_s - usual_s)})
