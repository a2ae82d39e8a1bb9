"""The closing lines of a run against a git ref."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Mapping

from ..._model.units import plural, seconds
from .checkouts.checkout import Checkout
from .environments.interpreter import OtherEnvironment
from .verdicts.findings import unseen_line
from .verdicts.outcome import Outcome
from .verdicts.upgrade import versions_line

_REASONS_SHOWN = 10


def _left_out(outcomes: Mapping[str, Outcome]) -> list[str]:
    """A line for each reason why tests were not compared."""
    tests: dict[str, list[str]] = {}
    for test, outcome in outcomes.items():
        if outcome.verdict not in ("inconclusive", "pass") and not outcome.measurements:
            tests.setdefault(outcome.reason.partition("\n")[0], []).append(test)
    lines = [
        f"{first}{f' and {len(rest)} more' if rest else ''} not compared: {reason}"
        for reason, (first, *rest) in tests.items()
    ]
    hidden = len(lines) - _REASONS_SHOWN
    return lines[:_REASONS_SHOWN] + [f"and {plural(hidden, 'more reason')}"] * (hidden > 0)


def summary(
    outcomes: Mapping[str, Outcome],
    checkout: Checkout,
    other: OtherEnvironment | None,
    pairs: int,
    elapsed_s: float,
) -> list[str]:
    """`outcomes` is by node id."""
    ref = checkout.reference
    number = Counter(each.standing.status for each in outcomes.values() if each.standing)
    compared = sum(bool(outcome.measurements) for outcome in outcomes.values())
    lines = []
    if number["unchanged"] < len(outcomes):
        kinds = ", ".join(f"{number[kind]} {kind}" for kind in ("new", "renamed") if number[kind])
        lines.append(
            f"compared {compared} of {plural(len(outcomes), 'test')}{kinds and f' ({kinds})'} with "
            f"{ref.name} ({ref.commit[:10]}) in {plural(pairs, 'pair')} of processes, "
            f"{seconds(elapsed_s)}"
        )
    if number["unchanged"]:
        lines.append(
            f"{plural(number['unchanged'], 'test')} unchanged since {ref.name}, and not timed: "
            "no file that is imported or read differs"
        )
    if other:
        python = other.interpreter.executable
        lines.append(f"{ref.name}'s side ran in {python}. {versions_line(other.differences)}")
    lines += _left_out(outcomes)
    if unseen := checkout.unseen(own_packages=other is not None):
        lines.append(unseen_line(unseen, ref.name))
    if checkout.pointers:
        wanted = shlex.quote(f"--include={','.join(checkout.pointers)}")
        lines.append(
            f"{ref.name}'s side has only Git LFS pointers for "
            f"{plural(len(checkout.pointers), 'changed file')}. "
            f"Fetch the content first: git lfs fetch origin {ref.commit} {wanted}"
        )
    return lines
