"""The closing line on what an update would add to the baselines."""

from __future__ import annotations

from collections.abc import Sequence

from .._model.observation import ONE_OFFS
from .._model.results import ADDABLE, TestResult
from .._model.units import plural
from .text import plain


def addable(tests: Sequence[TestResult]) -> list[str]:
    lacking = [
        (test.id, each.kind, found.metric)
        for test in tests
        for each in test.measurements
        for found in each.findings
        if found.code == ADDABLE
    ]
    if not lacking:
        return []
    parts = sorted({plain(metric) for _, kind, metric in lacking if kind not in ONE_OFFS})
    if kinds := sorted({kind for _, kind, _ in lacking if kind in ONE_OFFS}):
        parts.append(f"counts of {' and '.join(kinds)}")
    whose = plural(len({test for test, _, _ in lacking}), "test")
    return [f"For {whose}, --torchperf-update would add {', '.join(parts)}."]
