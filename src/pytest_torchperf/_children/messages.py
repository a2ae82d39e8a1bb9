"""All that a parent and its child say to each other, as one JSON object a line."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import get_args

from .._model.codec import decode, encode
from .._model.observation import Observation
from .._model.traces import Trace


@dataclass(frozen=True)
class Collected:
    """The child's first message. It and each `Ended` are answered by `Run`."""

    tests: list[str]
    #: By the parent's name for the file; under "" for a folder's conftest.
    errors: dict[str, str]
    #: Why this process, if it is the ref's side, does not run the ref's code.
    stray: str | None = None
    #: The environment variables that collecting has set or, with None, removed.
    variables: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    #: None dismisses the child.
    test: str | None = None
    following: str | None = None
    #: For a side of a pair.
    seed: int = 0
    inspects: bool = False
    profiled: bool = False
    #: For a side that traces: the folder for its files, and the measurements that get none.
    trace_to: str = ""
    untraced: list[str] = field(default_factory=list)
    #: For an isolated test. Its comparison with a ref, if it has one, is JSON text.
    crowded: bool = False
    outcome: str | None = None
    counters: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Turn:
    """A side waits to make the next call of this measurement. Answered by `Block`."""

    name: str
    #: By measurement, the seconds of the calls since its last message.
    times: dict[str, list[float]]
    threaded: bool
    processor: int | None


@dataclass(frozen=True)
class Block:
    calls: int
    enough: bool
    cut: bool = False
    processor: int | None = None


@dataclass(frozen=True)
class Section:
    """An isolated test enters or leaves a measurement. The parent echoes it when it may."""

    name: str
    entered: bool


@dataclass(frozen=True)
class Reported:
    #: pytest's own form of a test's report, as JSON text.
    text: str


@dataclass(frozen=True)
class Warned:
    category: str
    text: str
    file: str
    line: int


@dataclass(frozen=True)
class Exited:
    reason: str
    status: int | None


@dataclass(frozen=True)
class Ended:
    times: dict[str, list[float]] = field(default_factory=dict)
    cut: bool = False
    snapshots: dict[str, Observation] = field(default_factory=dict)
    problem: str | None = None
    stray: str | None = None
    #: A rerunning plugin's counters, if it wants another attempt at an isolated test.
    again: dict[str, int] | None = None
    #: Installed modules that a side has imported since it last said, and a warm parent could.
    libraries: list[str] = field(default_factory=list)
    #: In a survey, how the test may depend on a changed file.
    reached: str | None = None
    traces: dict[str, Trace] = field(default_factory=dict)


@dataclass(frozen=True)
class Reached:
    """In place of `Collected`: collecting has led a survey to a changed file."""

    how: str
    #: The file or folder that was being collected; "" if it concerns every test.
    path: str


@dataclass(frozen=True)
class Preload:
    """This and the following pass between pytest and a warm parent. Answered by `Preloaded`."""

    modules: list[str]
    variables: dict[str, str | None]


@dataclass(frozen=True)
class Preloaded:
    forkable: bool
    #: The file of each top-level module that it holds.
    packages: dict[str, str]


@dataclass(frozen=True)
class Fork:
    """Answered by `Forked`."""

    arguments: list[str]
    folder: str
    #: Those that differ from the parent's own.
    variables: dict[str, str | None]
    #: The paths of the child's standard input, output and error.
    streams: list[str]


@dataclass(frozen=True)
class Forked:
    pid: int


@dataclass(frozen=True)
class Reap:
    """Answered by `Reaped`."""

    pid: int


@dataclass(frozen=True)
class Reaped:
    #: None while it runs.
    status: int | None


_OfTests = Collected | Run | Turn | Block | Section | Reported | Warned | Exited | Ended | Reached
Message = _OfTests | Preload | Preloaded | Fork | Forked | Reap | Reaped
_KINDS: dict[str, type[Message]] = {kind.__name__: kind for kind in get_args(Message)}


def pack(message: Message) -> bytes:
    return json.dumps({type(message).__name__: encode(message)}).encode() + b"\n"


def unpack(line: bytes) -> Message:
    [(kind, fields)] = json.loads(line).items()
    return decode(_KINDS[kind], fields)
