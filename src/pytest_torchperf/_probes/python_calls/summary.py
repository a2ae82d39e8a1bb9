"""From counted steps to the figure, and the few places that account for it."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter

from ..._model.calls import CallRanking, Calls, Ranking
from ..._model.observation import Evidence
from .counter import Site
from .origins import version

#: Rows for this run's blame, and those of them that a baseline keeps.
_KEPT, _SAVED_SITES, _SAVED_FUNCTIONS = 40, 5, 3


def _is_regular(counts: Sequence[int]) -> bool:
    """The same in two steps, or growing by the same amount at each."""
    if len(set(counts)) < len(counts) or len(counts) == 1:
        return True
    return len(counts) == 3 and counts[2] - counts[1] == counts[1] - counts[0]


@functools.lru_cache(maxsize=4096)
def _key(site: Site) -> str:
    function = f"{os.path.basename(site.path)}: {site.function}" if site.path else ""
    return f"{function} > {site.called}" if site.called else function


def _line(site: Site) -> str:
    source = linecache.getline(site.path, site.line).strip()[:120]
    return f"{os.path.basename(site.path)}:{site.line}: {source}"


@functools.lru_cache(maxsize=64)
def _versions(packages: frozenset[str]) -> str:
    return ", ".join(f"{name} {version(name)}".strip() for name in sorted(packages))


def _ranked(calls: Counter[str], steps: int) -> Ranking:
    rows = sorted(calls.items(), key=lambda row: (-row[1], row[0]))
    return tuple((name, round(total / steps)) for name, total in rows[:_KEPT])


def summarize(samples: Sequence[Mapping[Site, int]], steps: int) -> Evidence:
    """Each site has its fewest calls, which leaves out a sample that also logged or set up."""
    least, uneven = Counter(samples[0]), Counter[str]()
    agree = all(each.items() == least.items() for each in samples[1:])
    for site in () if agree else samples[0]:
        counts = [sample.get(site, 0) for sample in samples]
        least[site] = min(counts)
        if not _is_regular(counts):
            uneven[_key(site)] += least[site]
    sites, functions, packages = Counter[str](), Counter[str](), Counter[str]()
    heaviest: dict[str, Site] = {}
    under: dict[str, str] = {}
    for site, calls in filter(itemgetter(1), least.most_common()):
        key = _key(site)
        sites[key] += calls
        heaviest.setdefault(key, site)
        if site.packages:
            packages[_versions(site.packages)] += calls
        if site.inner:
            functions[site.inner] += calls
            under.setdefault(site.inner, key)
    python = "{}.{}".format(*sys.version_info)
    full = CallRanking(python, *(_ranked(each, steps) for each in (sites, functions, packages)))
    saved = replace(full, sites=full.sites[:_SAVED_SITES])
    return Evidence(
        {"python_calls": least.total() / steps},
        python_calls=replace(saved, functions=full.functions[:_SAVED_FUNCTIONS]),
        call_sites=Calls(
            full,
            lines={key: _line(heaviest[key]) for key, _ in full.sites if heaviest[key].path},
            under={name: under[name] for name, _ in full.functions},
            uneven={key: calls / steps for key, calls in uneven.most_common(_KEPT) if calls},
        ),
    )
