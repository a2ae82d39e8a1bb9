"""Switches on `--torchperf-against`, and the warning of tolerances that no comparison reads."""

from __future__ import annotations

import pytest

from .gate import GATE
from .roles import CHILD
from .tolerances import UnreadTolerances


def register(config: pytest.Config) -> None:
    config.pluginmanager.register(UnreadTolerances(), "torchperf-tolerances")
    name = config.getoption("torchperf_against")
    if name is None or config.getoption("torchperf_mode") == "off":
        return
    from .reviewing import Reviewer

    config.stash[GATE].extensions.append(Reviewer())
    if CHILD not in config.stash:
        from .against import Against

        config.pluginmanager.register(Against(config, name), "torchperf-against")
