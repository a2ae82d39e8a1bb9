"""What lies behind `python_calls`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

#: Why there is no count.
Absence = Literal["profiler", "compiled", "recursion", "short", "timed"]
#: Names and their calls, most first.
Ranking = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class CallRanking:
    """The part that another run is compared with. No name holds a line's number."""

    #: As "3.12".
    python: str = ""
    #: By "file.py: function > what it calls", where the function is the user's innermost.
    sites: Ranking = ()
    #: By the library function that makes them.
    functions: Ranking = ()
    #: By the packages that lie between the user's code and the calls: "peft 0.1, torch 2.13.0".
    packages: Ranking = ()


@dataclass(frozen=True)
class Calls:
    #: It is longer than the one that a baseline keeps.
    ranking: CallRanking = field(default_factory=CallRanking)
    #: For a site, its line with the most calls, as "file.py:12: source text".
    lines: dict[str, str] = field(default_factory=dict)
    #: For a library function, the site that leads to most of its calls.
    under: dict[str, str] = field(default_factory=dict)
    #: By site, the calls whose number was another in each counted step.
    uneven: dict[str, float] = field(default_factory=dict)
    absence: Absence | None = None
