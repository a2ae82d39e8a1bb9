"""Runs tests once, on the working tree alone, to see which of them reach no changed file."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType, ModuleType

from ...._children.messages import Block, Collected, Ended, Reached, Run
from ...._children.process import Child, Launch, LostError, Patience
from ..one_pair import UNKNOWN_PACE, ComparedTest
from ..starting import Starter

#: After so many processes in a row that cleared no test, timing the rest is the cheaper way.
_MOST_FRUITLESS = 3
_ALONE = Block(calls=sys.maxsize, enough=True)


def surely_reaches(module: ModuleType, own: Callable[[str], bool | None]) -> bool:
    """Whether it visibly imports a changed file, which spares it the survey.

    `own` says whether a file has changed, or None if it is not the project's.
    """
    waiting, seen = [module.__name__], set()
    while waiting:
        if (name := waiting.pop()) in seen or not isinstance(name, str):
            continue
        seen.add(name)
        found = module if name == module.__name__ else sys.modules.get(name)
        names = vars(found) if type(found) is ModuleType else {}
        if (changed := own(names.get("__file__") or "")) is not None:
            if changed:
                return True
            waiting.append(name.rpartition(".")[0])
            for value in list(names.values()):
                if type(value) is FunctionType or issubclass(type(value), type):
                    waiting.append(getattr(value, "__module__", ""))
                # A package holds its submodules, whoever imported them.
                elif type(value) is ModuleType and not value.__name__.startswith(f"{name}."):
                    waiting.append(value.__name__)
    return False


class Survey:
    def __init__(self, launcher: Callable[[Sequence[str]], Launch], starter: Starter) -> None:
        self._launcher, self._starter = launcher, starter
        self._waiting: list[ComparedTest] = []
        self._unchanged: set[str] = set()

    def unchanged(self, entries: Sequence[ComparedTest]) -> set[str]:
        """The keys of those that were seen to reach none. Any doubt leaves a test out."""
        self._waiting, fruitless = list(entries), 0
        while self._waiting and fruitless < _MOST_FRUITLESS:
            cleared = len(self._unchanged)
            launch = self._launcher(list(dict.fromkeys(entry.file for entry in self._waiting)))
            [child] = self._starter.start([launch], 0, fresh=False)
            with contextlib.closing(child):
                try:
                    self._follow(child)
                except LostError:  # the pairs will meet it too, and say so
                    break
            fruitless = 0 if len(self._unchanged) > cleared else fruitless + 1
        return self._unchanged

    def _follow(self, child: Child) -> None:
        first = child.hear(UNKNOWN_PACE)
        if isinstance(first, Reached):
            rest = [e for e in self._waiting if not Path(e.file).is_relative_to(first.path)]
            self._waiting = rest if first.path and len(rest) < len(self._waiting) else []
            return child.wait()
        assert isinstance(first, Collected)
        if child.forked and not self._starter.is_faithful([first, first]):
            return
        collected = set(first.tests)
        self._waiting = [entry for entry in self._waiting if entry.key in collected]
        while self._waiting:
            entry = self._waiting.pop(0)
            patience = Patience(entry.timeout_s) if entry.timeout_s else UNKNOWN_PACE
            child.tell(Run(entry.key, self._waiting[0].key if self._waiting else None))
            while not isinstance(ended := child.hear(patience), Ended):
                child.tell(_ALONE)
            if ended.reached:
                break
            if not ended.problem:
                self._unchanged.add(entry.key)
        child.tell(Run())
        child.wait()
