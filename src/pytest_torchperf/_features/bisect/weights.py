"""How likely each commit of a line is to be the first slow one, given readings that may be wrong.

A plain bisection needs a sure verdict at every step, which takes five pairs of processes or so.
Here a step takes one, and later steps undo one that misled.
"""

from __future__ import annotations

import itertools
import math

#: One pair scatters by about a third of the smallest step that is looked for.
_STEPS_IN_SPREADS = 3
#: A disturbed pair can read anything, so none counts for more than this.
_MOST_ODDS = 50.0


def odds_of(share: float) -> float:
    """The odds that a commit is slow, from a reading of this share of the step."""
    most = math.log(_MOST_ODDS)
    return math.exp(max(-most, min(most, _STEPS_IN_SPREADS**2 * (share - 0.5))))


class Weights:
    def __init__(self, last: int) -> None:
        """The commit at 0 is known to be fast, and the one at `last` to be slow."""
        self._weights = [0.0] + [1 / last] * last
        self._running, self._broken = list(range(last + 1)), list[int]()

    def scale(self, fast: int, slow: int, factor: float) -> None:
        """It is `factor` times as likely to be one of those after `fast`, up to `slow`."""
        for index in range(fast + 1, slow + 1):
            self._weights[index] *= factor
        total = sum(self._weights)
        self._weights = [each / total for each in self._weights]

    def skip(self, index: int) -> None:
        """This commit does not run. It may still be the first slow one."""
        self._running.remove(index)
        self._broken.append(index)

    def likeliest(self) -> tuple[int, int, float]:
        """Two commits with none between them that runs, and the chance that they hold the step."""
        gaps = itertools.pairwise(self._running)
        shares = ((fast, slow, sum(self._weights[fast + 1 : slow + 1])) for fast, slow in gaps)
        return max(shares, key=lambda each: each[2])

    def most_telling(self) -> int:
        """The commit that best halves the weight. Those near a broken one may be broken too."""
        below = list(itertools.accumulate(self._weights))

        def worth(index: int) -> float:
            distance = min((abs(index - each) for each in self._broken), default=1)
            return min(below[index], 1 - below[index]) * distance / (distance + len(self._broken))

        return max(self._running[1:-1], key=worth)
