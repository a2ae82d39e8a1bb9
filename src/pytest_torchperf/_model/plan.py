"""What a source asks of the recorder."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

#: What a step is: a stretch of work that runs once, a call that the plugin repeats, a round that
#: another tool times, a call that the test makes amid other work, or a step of the test's loop.
Steps = Literal["stretches", "calls", "rounds", "found calls", "loop"]


@dataclass(frozen=True)
class Plan:
    kind: str
    steps: Steps
    #: The first steps that are never steady, and those that may count as warm-up.
    cold: int = 1
    early: int = 1
    #: The first step that may be inspected, and how many tries there are. With none, no step is.
    inspect_from: int = 1
    inspections: float = 0
    #: After the `dense` steps, up to about `longest_gap` in a row are counted but not timed.
    dense: float = math.inf
    longest_gap: int = 0
    #: Metrics that are left out. A probe runs only if one of its metrics is wanted.
    without: frozenset[str] = frozenset()
    #: It keeps other test processes off the machine while it is open.
    exclusive: bool = True
    #: Its steps take turns with those of another version of the code.
    paced: bool = False
    #: The loop was found only when its first step had ended; by an optimizer's step, if `trains`.
    found_late: bool = False
    trains: bool = False
    #: It has so few calls that those which are timed come before those whose calls are counted.
    capped: bool = False
    #: `forward` ends after one round of timing, or after that and a few calls that time modules.
    brief: bool = False
    profiled: bool = False
    #: No verdict rests on its times, so a round ends as soon as their median is sure.
    hurried: bool = False
