"""Switches on `--torchperf-against`."""

from __future__ import annotations

import pytest

from .gate import GATE
from .roles import CHILD


def register(config: pytest.Config) -> None:
    name = config.getoption("torchperf_against")
    if name is None or config.getoption("torchperf_mode") == "off":
        return
    from .reviewing import Reviewer

    config.stash[GATE].extensions.append(Reviewer())
    if CHILD not in config.stash:
        from .against import Against

        config.pluginmanager.register(Against(config, name), "torchperf-against")
