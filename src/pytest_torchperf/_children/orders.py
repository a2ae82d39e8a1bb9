"""What a child reads first. It imports little, since the child's `sys.path` is not yet right."""

from typing import Any, Literal, NamedTuple

Role = Literal["isolated", "paired"]
#: Names the file that redirects the imports of the ref's side, and of the workers that it spawns.
REDIRECT = "PYTEST_TORCHPERF_REDIRECT"


class Orders(NamedTuple):
    role: Role
    arguments: list[str]
    #: The files to collect, each with the parent's name for it.
    files: dict[str, str]
    options: dict[str, Any]
    path: list[str]
