"""Turns measurements into pytest-benchmark's entries, for which it has no public interface."""

from __future__ import annotations

import importlib
import json
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import pytest

from ..._model.results import MeasurementResult
from ..._reports.text import finite, plain, size_label

#: The measurement of what the `benchmark` fixture ran, which has an entry of its own already.
BENCHMARK = "benchmark"


def _portable(value: object) -> object:
    """A parameter as pytest-benchmark would save it."""
    try:
        utils = importlib.import_module("pytest_benchmark.utils")
        return json.loads(utils.safe_dumps(value, allow_nan=False))
    except (AttributeError, ImportError, TypeError, ValueError):
        return repr(value)


def source_of(item: pytest.Item, samples: Mapping[str, Sequence[float]]) -> dict[str, Any]:
    """What an entry needs beyond the test's results, as JSON values."""
    marker, callspec = item.get_closest_marker("benchmark"), getattr(item, "callspec", None)
    return {
        "name": item.name,
        "group": _portable(marker.kwargs.get("group")) if marker else None,
        "param": callspec and callspec.id,
        "params": callspec and {key: _portable(value) for key, value in callspec.params.items()},
        "samples": samples,
    }


def _timings(
    measurement: MeasurementResult, samples: Sequence[float]
) -> Iterator[tuple[str, Sequence[float], dict[str, float]]]:
    """Name, samples and metrics of each entry."""
    metrics = finite(measurement.metrics)
    if "time" in metrics:
        details = measurement.details
        plotted = [seconds for number, seconds in details.calls if number > details.warmup_calls]
        yield measurement.name, samples or plotted or [metrics["time"]], metrics
    for row in measurement.details.sizes:
        metrics = finite(row.metrics)
        if "time" in metrics:
            yield f"{measurement.name}[{size_label(row)}]", [metrics["time"]], metrics


def _new_fixture(config: Any, name: str, fullname: str) -> Any:
    session = config._benchmarksession
    return importlib.import_module("pytest_benchmark.fixture").BenchmarkFixture(
        # Up to 5.2 it reads the private name.
        SimpleNamespace(name=name, nodeid=fullname, _nodeid=fullname),
        add_stats=session.benchmarks.append,
        logger=session.logger,
        warner=None,
        disabled=False,
        **session.options,
    )


def add_entries(
    config: Any, test_id: str, source: Mapping[str, Any], measurements: Sequence[MeasurementResult]
) -> None:
    """One entry for each time, named `TEST::MEASUREMENT`; other metrics go in `extra_info`."""
    test_name = source.get("name") or test_id.partition("::")[2]
    for each in measurements:
        entries = config._benchmarksession.benchmarks if each.name == BENCHMARK else ()
        if own := [entry for entry in entries if entry.fullname == test_id]:
            own[-1].extra_info["torchperf"] = finite(each.metrics)
            continue
        for name, samples, metrics in _timings(each, source.get("samples", {}).get(each.name, ())):
            fixture = _new_fixture(config, plain(f"{test_name}::{name}"), f"{test_id}::{name}")
            for key in ("group", "param", "params"):
                setattr(fixture, key, source.get(key))
            fixture.extra_info["torchperf"] = metrics
            entry = fixture._make_stats(1)
            for seconds in samples:
                entry.update(seconds)
