"""Judges `python_calls`, and names the functions that make them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from .._model.calls import Absence, Calls, Ranking
from .._model.details import Change
from .._model.observation import Observation
from .._model.results import OTHER_PYTHON, Finding, finding
from .._model.topics import about
from .._model.units import count
from .case import Case, Explanation

METRIC = "python_calls"
_SHOWN = 3
#: A site is named if it has this share of the largest one's calls; a function, of its site's.
_NOTABLE, _INNER = 0.2, 0.1
#: The name of a decorator's function says nothing, and the source line stands in for it.
_WRAPPER = re.compile(r"wrap|decorat|^_?inner$")
_Amount = Callable[[str], str]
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
    """As "`arguments_of` calling `signature`"."""
    user, _, called = site.partition(" > ")
    names = user.rpartition(": ")[2], "" if _WRAPPER.search(called) else called
    return " calling ".join(f"`{name}`" for name in names if name) or "the measured call"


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


def _told(
    calls: Calls, sites: Mapping[str, float], functions: Mapping[str, float], amount: _Amount
) -> Explanation:
    """A line for each of the largest `sites`, with the largest of `functions` under it."""
    causes, places, now = [], [], dict(calls.ranking.functions)
    for site in _leading(sites):
        text = f"{amount(site)} in {_label(site)}"
        under = {name: n for name, n in functions.items() if calls.under.get(name) == site}
        inner = max(under, key=under.__getitem__, default="")
        if inner and under[inner] > _INNER * sites[site] and f"`{inner}`" not in text:
            text += f" ({count(now[inner])} in `{inner}`)"
        if line := calls.lines.get(site):
            text += f", at {line}"
            places.append(line.partition(": ")[0])
        causes.append(about("own", text, site))
    return Explanation(causes, places=places)


def most_calls(seen: Observation) -> Explanation:
    calls = seen.call_sites or Calls()
    sites, functions = dict(calls.ranking.sites), dict(calls.ranking.functions)
    return _told(calls, sites, functions, lambda site: f"{count(sites[site])} calls")


def risen_calls(before: Observation, after: Observation) -> tuple[Explanation, list[Change]]:
    then = before.call_sites.ranking if before.call_sites else before.python_calls
    if then is None or (calls := after.call_sites) is None:
        return Explanation(), []
    total, sites = before.metrics[METRIC], dict(calls.ranking.sites)
    old = {site: _before(site, then.sites, total) for site in sites}
    risen = {site: sites[site] - old[site][0] for site in sites}
    gains = {f: n - _before(f, then.functions, total)[0] for f, n in calls.ranking.functions}

    def amount(site: str) -> str:
        was, exact = old[site]
        return f"{count(sites[site])} calls, up from {'' if exact else 'at most '}{count(was)},"

    changes = [Change(METRIC, "function", s, old[s][0], sites[s]) for s in _leading(risen)]
    return _told(calls, risen, gains, amount), changes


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
    if calls.absence and found.verdict == "not_comparable":
        return replace(found, headline=f"{METRIC} not compared, because {_REASONS[calls.absence]}")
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
