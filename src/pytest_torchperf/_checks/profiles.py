"""Names the lines that took the time: in one profile, or beyond what they took in another."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from .._model.details import LineTime
from .._model.evidence import Hotspot
from .._model.topics import about
from .._model.units import percent, seconds
from .case import Explanation

Spots = Sequence[Hotspot]
#: What the same code took before, and what it takes now.
_Both = tuple[list[Hotspot], list[Hotspot]]

_SHOWN, _LIBRARIES, _ROWS = 3, 2, 12
#: A line or a library's function is named from this share of the time, or of the slowdown.
_NOTABLE_SHARE, _RISE_SHARE = 0.1, 0.2
#: A rise counts from this many standard errors of the sampling.
_SURE = 2.5


def _file(frame: tuple[str, str]) -> tuple[str, str]:
    """A function without its line number, which any edit above it moves."""
    return frame[0], frame[1].rpartition(":")[0]


def _function(spot: Hotspot) -> Hashable:
    return _file(spot.path[0])


def _line(spot: Hotspot) -> Hashable:
    return _function(spot), spot.source


def _library(spot: Hotspot) -> Hashable:
    return spot.library and _file(spot.library)


def _callers(spot: Hotspot) -> Hashable:
    return tuple(map(_file, spot.path))


def _total(spots: Iterable[Hotspot]) -> float:
    return sum(spot.seconds for spot in spots)


def _rise(both: _Both) -> float:
    return _total(both[1]) - _total(both[0])


def _by(key: Callable[[Hotspot], Hashable], both: _Both) -> list[_Both]:
    """Its parts, the one that gained most first."""
    parts: dict[Hashable, _Both] = defaultdict(lambda: ([], []))
    for side, spots in enumerate(both):
        for spot in spots:
            parts[key(spot)][side].append(spot)
    return sorted(parts.values(), key=_rise, reverse=True)


def _heaviest(both: _Both) -> Hotspot:
    return max(both[1] or both[0], key=lambda spot: spot.seconds)


def _told(opening: str, line: _Both, *, callers: bool) -> Explanation:
    """`opening`, then the line, the library's function under it, and how it was reached."""
    spot = _heaviest(_by(_callers, line)[0])
    (function, place), *outer = spot.path
    text = f"{opening} in `{function}` ({place}{': ' * bool(spot.source)}{spot.source})"
    for under in _by(_library, line)[:_LIBRARIES]:
        share, library = _rise(under) / (_rise(line) or math.inf), _heaviest(under).library
        if library and share >= _NOTABLE_SHARE:
            text += f", {percent(round(min(share, 1), 2))} in `{library[0]}` ({library[1]})"
    text += "".join(f", from `{name}` ({at})" for name, at in outer if callers)
    return Explanation([about("own", text, place)], places=[at for _, at in spot.path])


def _joined(parts: Sequence[Explanation]) -> Explanation:
    causes = [line for each in parts for line in each.causes]
    return Explanation(causes, places=[at for each in parts for at in each.places])


def where_it_went(spots: Spots, remark: str = "") -> Explanation:
    lines = _by(_line, ([], list(spots)))[:_SHOWN]
    shown = lines[:1] + [
        each for each in lines[1:] if _rise(each) >= _NOTABLE_SHARE * _total(spots)
    ]
    openings = (f"{remark or 'About'} {seconds(_rise(each))}" for each in shown)
    pairs = zip(openings, shown, strict=True)
    return _joined([_told(text, each, callers=each is shown[0]) for text, each in pairs])


def _pooled(profiles: Iterable[Spots], total_s: float) -> list[Hotspot]:
    """One profile from several, in which each sample weighs the same."""
    spots = [spot for each in profiles for spot in each]
    samples = sum(spot.samples for spot in spots)
    return [replace(spot, seconds=total_s * spot.samples / samples) for spot in spots if samples]


def _error(part: _Both, whole: _Both) -> float:
    """The standard error of a part's rise, had its share of the samples not changed."""
    counts = [sum(spot.samples for spot in side) for side in whole]
    share = sum(spot.samples for side in part for spot in side) / sum(counts)
    grains = sum(_total(side) ** 2 / n for side, n in zip(whole, counts, strict=True) if n)
    return math.sqrt(max(0.0, share * (1 - share)) * grains)


def _row(line: _Both) -> LineTime:
    spot = _heaviest(line)
    return LineTime(*spot.path[0], spot.source, _total(line[0]), _total(line[1]))


def compare_profiles(
    pairs: Sequence[tuple[Spots, Spots]], before_s: float, after_s: float
) -> tuple[Explanation, list[LineTime]]:
    """What gained the time from `before_s` to `after_s`, given each pair's two profiles."""
    # Close looks are much finer than the others, whose few heavy samples would only add noise.
    finest = max((sum(spot.samples for spot in after) for _, after in pairs), default=0)
    fine = [pair for pair in pairs if 4 * sum(spot.samples for spot in pair[1]) >= finest]
    whole = _pooled((old for old, _ in fine), before_s), _pooled((new for _, new in fine), after_s)
    if not whole[1]:
        return Explanation(), []
    told: list[Explanation] = []
    # By function first, since a line that was only reworded has gained all that its old text lost.
    for function in _by(_function, whole)[:_SHOWN]:
        if _rise(function) < _RISE_SHARE * (after_s - before_s):
            break
        line = _by(_line, function)[0]
        # A reference that was too quick to be sampled has spent little anywhere.
        noise_s = _SURE * _error(line, whole) if whole[0] else before_s
        if _rise(line) > noise_s:
            gained_s = min(_rise(line) - before_s * (not whole[0]), _rise(function))
            told.append(_told(f"About {seconds(gained_s)} more", line, callers=not told))
    rows = [_row(line) for line in _by(_line, whole)]
    largest = sorted(rows, key=lambda row: -max(row.before, row.after))[:_ROWS]
    kept = [row for row in rows if row in largest or row is rows[0]] if whole[0] else []
    if told:
        return _joined(told), kept
    now = where_it_went(whole[1], "No line stands out as slower. It spends about")
    return Explanation(now.causes[:1]), kept
