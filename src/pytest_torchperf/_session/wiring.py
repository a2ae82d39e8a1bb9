"""Registers the parts of the plugin that this run needs."""

from __future__ import annotations

import pytest

from . import baselining, benchmarking, isolating, pairing, ranks, reporting, workers
from .gate import GATE, Gate
from .tolerances import UnreadTolerances
from .transport import RESULTS, Results


def wire(config: pytest.Config) -> None:
    gate = config.stash[GATE] = Gate(config)
    results = config.stash[RESULTS] = Results()
    config.pluginmanager.register(gate, "torchperf-gate")
    config.pluginmanager.register(results, "torchperf-results")
    config.pluginmanager.register(UnreadTolerances(), "torchperf-tolerances")
    # The order is that of `Gate.extensions`: the first pacer offered is used.
    for feature in (pairing, isolating, ranks, workers, baselining, benchmarking, reporting):
        feature.register(config)
