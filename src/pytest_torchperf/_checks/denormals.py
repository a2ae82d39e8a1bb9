"""The rule for denormal values, and what to tell the user about them."""

from __future__ import annotations

from .._model.evidence import DenormalCount
from .._model.record import Record
from .._model.results import Finding, Verdict, finding
from .._model.settings import Limit
from .._model.units import count, percent

#: A few stray denormals cost nothing that a clock can see.
NOTABLE_SHARE = 0.01
_SHOWN_PLACES = 5
_FLUSH = "call torch.set_flush_denormal(True) first in the process, before its threads start"
_CURES = {
    "weights": f"Fix: zero them (w[w.abs() < torch.finfo(w.dtype).tiny] = 0), or {_FLUSH}.",
    "activations": f"Fix: rescale or clamp what underflows, or {_FLUSH}.",
    "optimizer state": f"This is common late in training. If steps slow down, {_FLUSH}.",
}


def places(census: DenormalCount) -> list[str]:
    lines = [
        f"`{name}`: {percent(found / total)} of {count(total)} values"
        for name, found, total in census.places[:_SHOWN_PLACES]
    ]
    hidden = len(census.places) - _SHOWN_PLACES
    return [*lines, f"and {hidden} more"] if hidden > 0 else lines


def _explain(record: Record, census: DenormalCount) -> list[str]:
    lines = places(census)
    if census.appeared:
        clean, dirty = census.appeared
        when = (
            f"at step {dirty}" if dirty - clean <= 1 else f"between step {clean} and step {dirty}"
        )
        lines.append(f"They appeared {when}.")
    if census.reason:
        lines.append(census.reason)
    if census.harmless:
        return [*lines, f"They cost nothing here: {census.harmless}."]
    slowdown = record.metrics.get("denormal_slowdown")
    if slowdown is None:
        lines.append("Some processors compute with them 5 to 40 times slower.")
    else:
        lines.append(f"They cost {slowdown:.2f}x here; other processors may pay far more.")
    return [*lines, _CURES[census.group]]


def judge_denormals(record: Record, limit: Limit | None) -> list[Finding]:
    if not record.denormals:
        return []
    bound = limit.value if limit else NOTABLE_SHARE
    found = []
    for census in sorted(record.denormals, key=lambda each: -each.share):
        if census.share <= bound:
            continue
        fails = limit is not None or (census.group == "weights" and not census.harmless)
        verdict: Verdict = "fail" if fails else "note"
        headline = f"denormals {percent(census.share)} of the {census.group}"
        if fails:
            headline += f" is over {percent(bound)} ({limit.source if limit else 'default'})"
        lines = (headline, *_explain(record, census))
        found.append(finding("denormals", verdict, *lines, value=census.share, limit=bound))
    if all(each.verdict == "note" for each in found):
        judged = [c for c in record.denormals if c.share <= bound]
        if judged:
            share = max(census.share for census in judged)
            groups = " and ".join(census.group for census in judged)
            text = f"denormals {percent(share)} of the {groups} is within {percent(bound)}"
            found.append(finding("denormals", "pass", text, value=share, limit=bound))
    return found
