"""Registers the parts of the plugin that this run needs."""

from __future__ import annotations

import pytest

from .._session import hooks, reporting
from .._session.gate import GATE, Gate
from .._session.results import RESULTS, Results
from .._session.tolerances import UnreadTolerances
from .against import plugin as against
from .baselines import plugin as baselines
from .benchmark import plugin as benchmark
from .isolate import plugin as isolate
from .torchrun import plugin as torchrun
from .xdist import plugin as xdist


def wire(config: pytest.Config) -> None:
    config.pluginmanager.add_hookspecs(hooks)
    gate = config.stash[GATE] = Gate(config)
    results = config.stash[RESULTS] = Results()
    config.pluginmanager.register(gate, "torchperf-gate")
    config.pluginmanager.register(results, "torchperf-results")
    config.pluginmanager.register(UnreadTolerances(), "torchperf-tolerances")
    for feature in (against, isolate, torchrun, xdist, baselines, benchmark, reporting):
        feature.register(config)
