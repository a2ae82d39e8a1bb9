"""Switches on `--torchperf-against`."""

from __future__ import annotations

import pytest

from ..._session.roles import CHILD


def register(config: pytest.Config) -> None:
    name = config.getoption("torchperf_against")
    if name is None or config.getoption("torchperf_mode") == "off":
        return
    from .reference import PairedReferences

    config.pluginmanager.register(PairedReferences(), "torchperf-paired-references")
    if CHILD not in config.stash:
        from .comparing import Against

        config.pluginmanager.register(Against(config, name), "torchperf-against")
