"""Starts the sides' processes: forked from a warm parent where that is safe, or else afresh."""

from __future__ import annotations

import os
import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..._children.messages import Collected
from ..._children.modules import module_files
from ..._children.orders import MAIN
from ..._children.process import Child, Launch, LostError
from ..._children.scratch import Scratch
from ..._children.warm import CAN_FORK, WarmParent
from .redirect import OURS, OWN

#: Left to itself, glibc moves these thresholds by a process's history, and with them its speed.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
#: What every side imports, whatever its code.
_PLUGIN = ("_session.fixture", "_session.run", "_features.against.side")
_ALWAYS = ("pytest", "torch", *(f"{OWN}.{name}" for name in _PLUGIN))
#: Variables that torch, numpy, their native libraries or the loader may read as they load.
_READ_EARLY = re.compile(
    r"(G?OMP|KMP|MKL|OPENBLAS|NUMPY|NPY|(PY)?TORCH|ATEN|C10|(ONE)?DNN|CUDA|HIP|ROCR|NCCL|LD_)"
)
#: Likewise for the libraries that are preloaded only once both sides have imported them.
_READ_BY_LIBRARIES = re.compile(r"(HF|TRANSFORMERS|ACCELERATE|TRITON|XDG)_")
#: Forks share their parent's hash seed and its libraries' addresses. So parents are replaced,
#: each serving three times the rounds of the last, and no failure rests on one of them.
_FIRST_ROUNDS = 2


class Starter:
    def __init__(self, scratch: Scratch, folder: Path, environment: Mapping[str, str]) -> None:
        """`folder` and `environment` are those of the working tree's side."""
        self._scratch, self._folder, self._environment = scratch, folder, environment
        # Its own generator: the tests, or a plugin, may have seeded the global one.
        self._chance = random.Random(os.urandom(16))
        self.forks = CAN_FORK
        #: The parent in use and then its successor, each with its hash seed.
        self._parents: list[tuple[WarmParent, str]] = []
        self._term = self._left = _FIRST_ROUNDS
        self._is_project: Callable[[str], object] = lambda _: False
        self._project: set[str] = set()
        #: What both sides have imported, and the variables that both had set by then.
        self._libraries: dict[str, None] = {}
        self._variables: dict[str, str | None] = {}
        self._learning = True
        self._learnt: list[str] = []
        #: The parents imported something before a variable was known that they should have set.
        self._stale = False
        #: Whether a side may now differ from a fresh one in more than having torch imported.
        self.speculative = False

    def exclude(self, is_project: Callable[[str], object]) -> None:
        """A parent must hold no file of the project, and no namesake of one of its modules."""
        self._is_project = is_project
        self._project = {n for n, file in module_files() if "." not in n and is_project(file)}

    def warm_up(self, parents: int = 1) -> None:
        """Have so many parents under way. It does not wait for them."""
        while self.forks and len(self._parents) < parents:
            seed = str(self._chance.randrange(1, 2**31))
            variables = {**ALLOCATOR, "PYTHONHASHSEED": seed, **self._environment}
            parent = WarmParent(self._folder, variables, self._scratch)
            self._parents.append((parent, seed))
            parent.preload([*_ALWAYS, *self._libraries], self._variables)

    def begin_round(self, *, spare_processor: bool) -> None:
        """Every open test is about to get one more pair."""
        if not self._left:
            self._term = self._left = 3 * self._term
            self._retire(1)
        self._left -= 1
        new, self._learnt = [name for name in self._learnt if name not in self._libraries], []
        if new and self._learning and self.forks:
            self._libraries |= dict.fromkeys(new)
            self.speculative = True
            for parent, _ in self._parents:
                parent.preload(new, self._variables)
        if spare_processor and not self._left:
            self.warm_up(2)

    def _retire(self, count: int | None = None) -> None:
        for parent, _ in self._parents[:count]:
            parent.close()
        del self._parents[:count]

    def give_up(self) -> None:
        """From now on every process is a fresh one."""
        self.forks = self.speculative = False

    def _usable(self, parent: WarmParent) -> bool:
        try:
            state = parent.ready()
        except LostError:
            return False
        foreign = {name: file for name, file in state.packages.items() if name not in OURS}
        mixed = self._project & foreign.keys() or any(map(self._is_project, foreign.values()))
        return state.forkable and not mixed

    def _parent(self, launches: Sequence[Launch]) -> tuple[WarmParent, str] | None:
        moved = [
            key
            for launch in launches
            for key, value in launch.environment.items()
            if value != self._environment.get(key)
        ]
        if any(tuple(each.command[: len(MAIN)]) != MAIN for each in launches) or any(
            _READ_EARLY.match(key) or _READ_BY_LIBRARIES.match(key) for key in moved
        ):
            self.give_up()
        if self._stale or not self.forks:
            self._stale = False
            self._retire()
        while self.forks:
            self.warm_up()
            if self._usable(self._parents[0][0]):
                return self._parents[0]
            self._retire()
            # One of the libraries may be to blame, and torch alone is still worth having.
            self.forks, self._learning, self.speculative = bool(self._libraries), False, False
            self._libraries.clear()
        return None

    def start(self, launches: Sequence[Launch], first: int, *, fresh: bool) -> list[Child]:
        """The launch at `first` starts first. The caller closes the children."""
        parent, seed = (not fresh and self._parent(launches)) or (None, None)
        seed = seed or str(self._chance.randrange(1, 2**31))
        started: dict[int, Child] = {}
        for index in sorted(range(len(launches)), key=lambda index: index != first):
            variables = {**ALLOCATOR, "PYTHONHASHSEED": seed, **launches[index].environment}
            launch = replace(launches[index], environment=variables)
            try:
                started[index] = Child(launch, self._scratch, parent.fork if parent else None)
            except LostError:  # the parent was killed
                for child in started.values():
                    child.close()
                self.give_up()
                return self.start(launches, first, fresh=True)
        return [started[index] for index in range(len(launches))]

    def is_faithful(self, sides: Sequence[Collected]) -> bool:
        """Whether these forked sides are as fresh ones would be. If not, later ones will be."""
        theirs, ours = (side.variables for side in sides)
        changed = theirs.keys() | ours.keys()
        unlike = {key for key in changed if theirs.get(key, "") != ours.get(key, "")}
        missed = {key for key in changed if self._variables.get(key, "") != ours.get(key, "")}
        self._variables |= {key: ours.get(key) for key in missed - unlike}
        if any(map(_READ_EARLY.match, unlike)):
            self.give_up()
            return False
        stale = any(map(_READ_EARLY.match, missed)) or (self.speculative and unlike | missed)
        if unlike:
            self._learning, self._libraries, self.speculative = False, {}, False
        self._stale |= bool(stale)
        return not stale

    def learn(self, theirs: Sequence[str], ours: Sequence[str]) -> None:
        """What one side alone imports may be the very change, so it is never preloaded."""
        common = set(theirs)
        self._learnt += [name for name in ours if name in common]

    def close(self) -> None:
        self._retire()
