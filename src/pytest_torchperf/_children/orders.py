"""What a child reads first. It imports little, since the child's `sys.path` is not yet right."""

import sys
from typing import Any, Literal, NamedTuple

Role = Literal["isolated", "paired"]
#: Names the file that redirects the imports of the ref's side, and of the workers that it spawns.
REDIRECT = "PYTEST_TORCHPERF_REDIRECT"
#: Names the file of what has changed, in a side that only finds out which tests reach any of it.
SURVEY = "PYTEST_TORCHPERF_SURVEY"
#: Set in a side that runs tests only to trace them.
TRACE = "PYTEST_TORCHPERF_TRACE"
#: The command of every child. Its one argument is a file of `Orders`, or `WARM`.
MAIN = (sys.executable, "-m", "pytest_torchperf._features.child_main")
WARM = "--warm"


class Orders(NamedTuple):
    role: Role
    arguments: list[str]
    #: The files to collect, each with the parent's name for it.
    files: dict[str, str]
    options: dict[str, Any]
    path: list[str]
