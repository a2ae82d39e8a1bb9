"""Finds which keys of `tolerance` had no effect.

These are lines of the summary. A Python warning would fail a healthy test under `-W error`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._model.metrics import METRICS
from .._model.settings import Settings

if TYPE_CHECKING:
    from .payload import Payload


def _mistaken(settings: Settings, payload: Payload) -> bool:
    """`time` is right for runs against a ref, so only a failed saved time casts doubt on it."""
    keys = {key for layer in settings.layers for key in layer.tolerances}
    if "time" not in keys or "saved_time" in keys or settings.limits_any("time"):
        return False
    from .._model.results import SAVED_TIME

    findings = (found for each in payload.measurements for found in each.findings)
    return any((found.code, found.verdict) == (SAVED_TIME, "fail") for found in findings)


def unread(settings: Settings, payload: Payload, *, paired: bool) -> Iterator[str]:
    for layer in settings.layers:
        for key, tolerance in layer.tolerances.items():
            # On a class or in the configuration, it may be meant for other tests.
            if key == "startup" and layer.own and tolerance and not settings.isolate:
                yield "`startup` has no effect without isolate=True"
            elif key in METRICS and not (METRICS[key].tolerance or METRICS[key].once_tolerance):
                limit = METRICS[key].argument
                cure = f"Limit it with {limit}" if tolerance else f"Write {limit}=None"
                yield f"`{key}` has no effect, since no baseline or ref is compared on it. {cure}"
    if not paired and _mistaken(settings, payload):
        cure = "For the time in a baseline, write `saved_time`"
        yield f"`time` applies only with --torchperf-against. {cure}"
