"""The rule for denormal values, and what to tell the user about them."""

from __future__ import annotations

from collections.abc import Iterable

from .._model.evidence import DenormalCount
from .._model.observation import Observation
from .._model.results import Finding, Verdict, finding
from .._model.units import count, percent
from .case import Case, Explanation

#: A few stray denormals cost nothing that a clock can see.
NOTABLE_SHARE = 0.01
_SHOWN_PLACES = 5
_FLUSH = "call torch.set_flush_denormal(True) first in the process, before its threads start"
_CURES = {
    "weights": f"Fix: zero them (w[w.abs() < torch.finfo(w.dtype).tiny] = 0), or {_FLUSH}.",
    "activations": f"Fix: rescale or clamp what underflows, or {_FLUSH}.",
    "optimizer state": f"This is common late in training. If steps slow down, {_FLUSH}.",
}
_HARMLESS = {
    "on a GPU": "they are on a GPU",
    "flushed": "every thread flushes them to zero",
    "never called": "this model was never called",
}


def _places(census: DenormalCount) -> list[str]:
    lines = [
        f"`{name}`: {percent(found / total)} of {count(total)} values"
        for name, found, total in census.places[:_SHOWN_PLACES]
    ]
    hidden = len(census.places) - _SHOWN_PLACES
    return [*lines, f"and {hidden} more"] if hidden > 0 else lines


def _explain(seen: Observation, census: DenormalCount) -> Explanation:
    lines = _places(census)
    if census.appeared:
        clean, dirty = census.appeared
        when = "at" if dirty - clean <= 1 else f"between step {clean} and"
        lines.append(f"They appeared {when} step {dirty}.")
        if census.group == "optimizer state":
            reason = "running averages decay towards zero where gradients have stopped"
            lines.append(f"Likely reason: {reason}.")
        elif census.decay:
            reason = "keeps shrinking the weights of dead units, which get no gradient"
            lines.append(f"Likely reason: weight decay ({census.decay:g}) {reason}.")
    notable = (each.places[0][0] for each in seen.denormals if each.share > NOTABLE_SHARE)
    culprit, slowdown = next(notable, ""), seen.metrics.get("denormal_slowdown")
    if census.harmless:
        lines.append(f"They cost nothing here: {_HARMLESS[census.harmless]}.")
    elif slowdown is None:
        lines.append("Some processors compute with them 5 to 40 times slower.")
    else:
        lines.append(f"They cost {slowdown:.2f}x here; other processors may pay far more.")
    return Explanation(lines, "" if census.harmless else _CURES[census.group], culprit=culprit)


def costly(counts: Iterable[DenormalCount]) -> list[DenormalCount]:
    return [each for each in counts if each.share > NOTABLE_SHARE and not each.harmless]


def explain_slowdown(seen: Observation) -> Explanation:
    worst = max(costly(seen.denormals), key=lambda each: each.share)
    why = "The same call is that much faster with denormals flushed."
    cure = "Fix: remove them, or call torch.set_flush_denormal(True) first in the process."
    return Explanation([f"{why} They are in the {worst.group}:", *_places(worst)], cure)


def judge_denormals(case: Case) -> list[Finding]:
    seen, limit = case.seen, case.limit
    bound, found = limit.value if limit else NOTABLE_SHARE, []
    for census in sorted((c for c in seen.denormals if c.share > bound), key=lambda c: -c.share):
        fails = limit is not None or (census.group == "weights" and not census.harmless)
        text = f"denormals {percent(census.share)} of the {census.group}"
        if fails:
            text += f" is over {percent(bound)} ({limit.source if limit else 'default'})"
        verdict: Verdict = "fail" if fails else "note"
        over = finding("denormals", verdict, text, value=census.share, limit=bound)
        found.append(_explain(seen, census).on(over))
    within = {census.group: census.share for census in seen.denormals if census.share <= bound}
    if within and all(each.verdict == "note" for each in found):
        share, groups = max(within.values()), " and ".join(within)
        text = f"denormals {percent(share)} of the {groups} is within {percent(bound)}"
        found.append(finding("denormals", "pass", text, value=share, limit=bound))
    return found
