"""`--torchperf-strict`: what could not be compared fails."""

from dataclasses import replace

from ..._model.results import ADDABLE, OTHER_PYTHON, Finding


def is_uncompared(found: Finding) -> bool:
    excused = found.code in (ADDABLE, OTHER_PYTHON)
    return found.verdict in ("no_baseline", "not_comparable") and not excused


def strictly(found: Finding) -> Finding:
    return replace(found, verdict="fail", headline=f"{found.headline} (--torchperf-strict)")
