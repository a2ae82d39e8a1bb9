"""Judges `python_calls`, and names the functions that make them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from .._model.calls import Absence, Calls, Ranking
from .._model.observation import Observation
from .._model.results import OTHER_PYTHON, Change, Finding, finding
from .._model.units import count
from .case import Case, Explanation

METRIC = "python_calls"
_SHOWN = 3
#: A site or a function is named if it has this share of the largest one's calls.
_NOTABLE = 0.2
_REASONS: dict[Absence, str] = {
    "profiler": "another profiler holds Python's hook",
    "compiled": "torch.compile ran in it, which counting would have slowed",
    "recursion": "it came close to Python's recursion limit",
    "short": "no call or step was left for it, and it needs one of its own",
    "timed": "it runs once, and counting would have bent the time that has a limit",
}
_UNEVEN = "varies by itself from step to step"


def _uneven(calls: Calls) -> float:
    return sum(calls.uneven.values())


def _most_uneven(calls: Calls) -> str:
    return _label(max(calls.uneven, key=calls.uneven.__getitem__))


def judge_calls(case: Case) -> list[Finding]:
    calls, limit = case.seen.call_sites or Calls(), case.limit
    if calls.absence and (limit or calls.absence == "profiler"):
        text = f"{METRIC} was not counted, because {_REASONS[calls.absence]}"
        return [finding(METRIC, "inconclusive" if limit else "note", text)]
    if limit is None or METRIC not in case.seen.metrics:
        return []
    by_chance = calls.uneven and case.value - _uneven(calls) <= limit.value
    doubt = f"The number of calls in {_most_uneven(calls)} {_UNEVEN}." if by_chance else None
    return case.held_to(limit.value, limit.source, doubt)


def _label(site: str) -> str:
    """As "`fit` calling `Adam.step`"."""
    user, _, called = site.partition(" > ")
    return " calling ".join(f"`{name}`" for name in (user.rpartition(": ")[2], called) if name)


def _before(name: str, ranking: Ranking, total: float) -> tuple[float, bool]:
    """Its calls, and whether that is exact. One that is not listed had at most the last one's."""
    known = dict(ranking)
    if name in known:
        return known[name], True
    most = max(0, min(round(total) - sum(known.values()), *known.values(), total))
    return most, not most


def _leading(gains: Mapping[str, float]) -> list[str]:
    names = sorted(gains, key=lambda name: -gains[name])[:_SHOWN]
    return [name for name in names if gains[name] > max(0, _NOTABLE * gains[names[0]])]


def _told(calls: Calls, amounts: dict[str, str], functions: Mapping[str, float]) -> Explanation:
    """A line for each site in `amounts`, with the largest of `functions` that lies under it."""
    causes, now = [], dict(calls.ranking.sites)
    for site, amount in amounts.items():
        text = f"{amount} in {_label(site) or 'the measured call'}"
        under = {name: n for name, n in functions.items() if calls.under.get(name) == site}
        inner = max(under, key=under.__getitem__, default="")
        if inner and under[inner] > _NOTABLE * now[site] and not site.endswith(f" > {inner}"):
            text += f", {count(dict(calls.ranking.functions)[inner])} of them in `{inner}`"
        causes.append(f"{text}, at {calls.lines[site]}" if site in calls.lines else text)
    lines = (calls.lines[site] for site in amounts if site in calls.lines)
    return Explanation(causes, places=[line.partition(": ")[0] for line in lines])


def most_calls(seen: Observation) -> Explanation:
    calls = seen.call_sites or Calls()
    sites = dict(calls.ranking.sites)
    amounts = {site: f"{count(sites[site])} calls" for site in _leading(sites)}
    return _told(calls, amounts, dict(calls.ranking.functions))


def risen_calls(before: Observation, after: Observation) -> tuple[Explanation, list[Change]]:
    then = before.call_sites.ranking if before.call_sites else before.python_calls
    if then is None or (calls := after.call_sites) is None:
        return Explanation(), []
    total, sites = before.metrics[METRIC], dict(calls.ranking.sites)
    old = {site: _before(site, then.sites, total) for site in sites}
    amounts, changes = {}, []
    for site in _leading({site: sites[site] - old[site][0] for site in sites}):
        was, exact = old[site]
        both = f"{'' if exact else 'at most '}{count(was)} -> {count(sites[site])}"
        amounts[site] = f"+{count(sites[site] - was)} calls ({both})"
        changes.append(Change(METRIC, "function", site, was, sites[site]))
    gains = {f: n - _before(f, then.functions, total)[0] for f, n in calls.ranking.functions}
    return _told(calls, amounts, gains), changes


def _versions(ranking: Ranking) -> dict[str, str]:
    packages = (each.partition(" ") for names, _ in ranking for each in names.split(", "))
    return {name: version for name, _, version in packages}


def _upgraded(then: Ranking, now: Ranking) -> tuple[list[str], float]:
    """The packages whose version has changed, and the calls that were gained in or under them."""
    old, new = _versions(then), _versions(now)
    changed = {name for name in old.keys() & new.keys() if old[name] != new[name]}
    before, after = (
        sum(row[1] for row in ranking if changed & _versions((row,)).keys())
        for ranking in (then, now)
    )
    names = [f"{name} ({old[name]} then, {new[name]} now)" for name in sorted(changed)]
    return names, max(0, after - before)


def reconsidered(found: Finding, before: Observation, after: Observation) -> Finding:
    """A comparison of `python_calls`, once what else moves that count is allowed for."""
    if found.metric != METRIC:
        return found
    calls, then, now = after.call_sites or Calls(), before.python_calls, after.python_calls
    if calls.absence:
        return replace(found, causes=(f"That is because {_REASONS[calls.absence]}.",))
    if found.value is None or now is None or METRIC not in before.metrics:
        return found
    if then is None or then.python != now.python:
        other = f"Python {then.python}" if then else "an unknown Python"
        text = f"{METRIC} not compared, because it was counted on {other}, and this is {now.python}"
        return finding(METRIC, "not_comparable", text, value=found.value, code=OTHER_PYTHON)
    if found.verdict != "fail":
        return found
    found = replace(found, places=tuple(risen_calls(before, after)[0].places))
    packages, gained = _upgraded(then.packages, now.packages)
    excess = after.metrics[METRIC] - (found.limit or 0)
    if excess > gained + _uneven(calls):
        return found
    why = f"the rise lies inside {' and '.join(packages)}"
    if excess > gained:
        why = f"the number of calls in {_most_uneven(calls)} {_UNEVEN}"
    return replace(found, verdict="note", headline=f"{found.headline}; no failure, because {why}")
