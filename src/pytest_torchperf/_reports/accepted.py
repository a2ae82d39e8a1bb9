"""The closing lines on what passed only because a baseline has accepted it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from .._model.results import KNOWN, NOW_KNOWN, NOW_WAIVED, WAIVED, TestResult
from .._model.units import plural
from .text import plain

_KINDS = {"known finding": (KNOWN, NOW_KNOWN), "waived rise": (WAIVED, NOW_WAIVED)}


def accepted(tests: Sequence[TestResult]) -> list[str]:
    lines = []
    for noun, codes in _KINDS.items():
        noted = [
            (test.id, plain(found.metric))
            for test in tests
            for each in test.measurements
            for found in each.findings
            if found.code in codes
        ]
        if noted:
            counts = Counter(metric for _, metric in noted).most_common()
            metrics = ", ".join(metric + f" ({n:,})" * (n > 1) for metric, n in counts)
            where = plural(len({test for test, _ in noted}), "test")
            lines.append(f"{plural(len(noted), noun)} in {where}: {metrics}.")
    return lines
