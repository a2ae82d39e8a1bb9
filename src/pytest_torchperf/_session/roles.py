"""Which of a run's processes this is."""

from __future__ import annotations

import pytest

#: Set, before the other features register, in a process whose results another one writes:
#: a child of `isolate=True` or `--torchperf-against`, or a distributed rank after the first.
FOLLOWER = pytest.StashKey[bool]()
#: The environment from before any conftest could change it.
ENVIRONMENT = pytest.StashKey[dict[str, str]]()
#: Set in a process that the plugin started, which starts no others.
CHILD = pytest.StashKey[bool]()


def writes(config: pytest.Config) -> bool:
    """Whether this process writes reports and baselines, and prints the closing summary."""
    return not hasattr(config, "workerinput") and not config.stash.get(FOLLOWER, False)
