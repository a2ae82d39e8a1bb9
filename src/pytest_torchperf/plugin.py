"""Options, the marker and the fixture. Everything else is imported on first use."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING

import pytest

from ._model.metrics import METRICS

if TYPE_CHECKING:
    from ._session.fixture import TorchPerf

_FEATURES = (
    "against",
    "isolate",
    "torchrun",
    "xdist",
    "baselines",
    "benchmark",
    "profile",
    "dry_run",
)
#: Each of these modules has a `register`, which adds what this run needs of it.
_PARTS = ("._session.gate", *(f"._features.{n}.plugin" for n in _FEATURES), "._session.reporting")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("torchperf", "performance gates for PyTorch models").addoption
    add(
        "--torchperf-report",
        action="store_true",
        help="print the table of measurements, and write it to torchperf-report/",
    )
    add("--torchperf-report-dir", metavar="DIR", help="as --torchperf-report, written to DIR")
    add(
        "--torchperf-profile",
        action="store_true",
        help="as --torchperf-report, with a trace of a few calls of each measurement",
    )
    add("--torchperf-update", action="store_true", help="record baselines in .torchperf/")
    add(
        "--torchperf-accept",
        action="store_true",
        help="update, and record failures of default rules as known; "
        "with --torchperf-against, waive this change's slowdowns",
    )
    add("--torchperf-against", metavar="REF", help="time the working tree against a git ref")
    add("--torchperf-python", metavar="PATH", help="the interpreter that runs the ref's side")
    add(
        "--torchperf-mode",
        choices=("gate", "warn", "off"),
        help="fail tests (gate, the default), only report (warn), or measure nothing (off)",
    )
    add(
        "--torchperf-strict",
        action="store_true",
        help="also fail a test that measured nothing, met an error inside the plugin, "
        "or has counts with no comparable baseline",
    )
    add("--torchperf-all", action="store_true", help="treat every test as marked")
    for metric in METRICS.values():
        parser.addini(f"torchperf_{metric.argument}", f"limit: {metric.help}", default=None)
    parser.addini("torchperf_tolerance", "allowed rises, as metric=5%", type="linelist")
    parser.addini("torchperf_against_budget", "time for adding pairs, as 5min", default=None)
    parser.addini("torchperf_mode", "gate, warn or off", default=None)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    from ._session.roles import ENVIRONMENT

    early_config.stash[ENVIRONMENT] = dict(os.environ)
    # pytest would parse all of a plugin's modules to rewrite their asserts, and pass over the
    # bytecode that pip made: a second's work in each fresh environment.
    getattr(early_config.pluginmanager.rewrite_hook, "_must_rewrite", set()).discard(__package__)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "torchperf(max_<metric>=..., tolerance={...}, mode='gate', isolate=False, dry_run=False): "
        "measure this test, and fail it on a performance fault",
    )
    from ._session import hooks

    config.pluginmanager.add_hookspecs(hooks)
    for part in _PARTS:
        importlib.import_module(part, __package__).register(config)


@pytest.fixture
def torchperf(request: pytest.FixtureRequest) -> TorchPerf:
    """Measures what it wraps: construct, load, save, forward, generate, compare, batches, epochs,
    phase and sweep.
    """
    from ._session.gate import GATE

    return request.config.stash[GATE].fixture(request.node)
