"""`--torchperf-strict`: what could not be compared fails."""

from dataclasses import replace

from ..._model.results import OTHER_PYTHON, Finding


def is_uncompared(found: Finding) -> bool:
    return found.verdict in ("no_baseline", "not_comparable") and found.code != OTHER_PYTHON


def strictly(found: Finding) -> Finding:
    return replace(found, verdict="fail", headline=f"{found.headline} (--torchperf-strict)")
