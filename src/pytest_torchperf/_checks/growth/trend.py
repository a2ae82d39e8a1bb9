"""Whether a level keeps rising.

A series is judged by its floors, the lowest reading in each of a few windows. A leak lifts every
floor. A sawtooth lifts none, a one-off allocation lifts one, and a cache stops lifting them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ..._model.growth import Series

Points = Sequence[tuple[int, int]]

_WINDOWS = 4
#: Early steps allocate optimizer state, workspaces and caches.
_WARM_STEPS = 4
_WARM_SHARE = 0.1
#: Growth has levelled off once it falls below this share of its earlier rate.
_LEVELLED = 0.35
_LATE_STEPS = 20


@dataclass(frozen=True)
class Trend:
    #: Gain per step; zero unless every floor rose and the series still rises at its end.
    rate: float = 0.0
    #: Gain from the first floor to the end, whatever the shape.
    total: float = 0.0
    #: The steepest gain per step between two floors, among the last two such gains.
    lately: float = 0.0
    #: The first floor.
    base: int = 0
    #: An allocation between two passes may have hidden that the first gave its memory back.
    doubtful: bool = False
    #: The steps over which it rose, if it began late.
    steps: int | None = None


def points_of(series: Series, start: int = 0, stop: float = float("inf")) -> Points:
    """The readings taken after step `start`, up to step `stop`."""
    pairs = zip(series.steps, series.values, strict=True)
    return [(step, value) for step, value in pairs if start < step <= stop]


def _floor(points: Points) -> int:
    return min(value for _, value in points)


def _after_warmup(points: Points) -> Points:
    if len(points) < 2:
        return points
    first, span = points[0][0], points[-1][0] - points[0][0] + 1
    skipped = max(min(_WARM_STEPS, span // 5), span * _WARM_SHARE)
    return [point for point in points if point[0] >= first + skipped]


def _split(points: Points, parts: int) -> list[Points]:
    """Windows of equal length in steps. Readings may be sparse, so empty ones are left out."""
    first, span = points[0][0], points[-1][0] - points[0][0] + 1
    windows: list[list[tuple[int, int]]] = [[] for _ in range(parts)]
    for point in points:
        windows[(point[0] - first) * parts // span].append(point)
    return [window for window in windows if window]


def _is_between_stairs(points: Points, rate: float) -> bool:
    """Whether the flat end is no longer than a pause that the rise has made before."""
    top, rose_at, paused, longest = points[0][1], points[0][0], False, 0
    for step, value in points[1:]:
        if value > top + rate / 2:
            if paused and rose_at > points[0][0]:  # the wait for its first rise was none
                longest = max(longest, step - rose_at)
            top, rose_at, paused = value, step, False
        else:
            paused = True
    return points[-1][0] - rose_at <= longest


def _ends_flat(points: Points, rate: float) -> bool:
    """Whether the last quarter shows neither a higher floor nor a higher top."""
    halves = _split(_split(points, _WINDOWS)[-1], 2)
    if len(halves) < 2:
        return False
    early, late = halves
    expected = _LEVELLED * rate * (late[0][0] - early[0][0])
    tops = [max(value for _, value in half) for half in halves]
    flat = _floor(late) - _floor(early) < expected and tops[1] - tops[0] < expected
    return flat and not _is_between_stairs(points, rate)


def _across(windows: Sequence[Points]) -> Trend:
    floors = [(window[0][0], _floor(window)) for window in windows]
    slopes = [(b - a) / (end - start) for (start, a), (end, b) in pairwise(floors)]
    last = windows[-1]
    total = max(0, _floor(last[-max(1, len(last) // 4) :]) - floors[0][1])
    # The median leaves out a one-off allocation that comes on top of a leak.
    typical = sorted(slopes)[(len(slopes) - 1) // 2]
    steady = typical > 0 and min(slopes) >= _LEVELLED * typical
    slowing = all(later < 0.6 * earlier for earlier, later in pairwise(slopes))
    rate = typical if steady and not slowing else 0.0
    return Trend(rate, total, max(0.0, *slopes[-2:]), floors[0][1])


def _begun_late(points: Points, whole: Trend) -> Trend:
    """The trend of the second half, if that rises well above all that came before."""
    before, late = _split(points, 2)
    windows, steps = _split(late, _WINDOWS), late[-1][0] - before[-1][0]
    if len(windows) < _WINDOWS - 1 or steps < _LATE_STEPS:
        return whole
    trend = _across(windows)
    above = _floor(windows[-1]) - max(value for _, value in before) > trend.rate * steps / 2
    if not trend.rate or not above or _ends_flat(points, trend.rate):
        return whole
    return replace(whole, rate=trend.rate, steps=max(steps, round(whole.total / trend.rate)))


def within(points: Points, *, check_end: bool = True) -> Trend:
    """The trend of one run of steps."""
    points = _after_warmup(points)
    windows = _split(points, _WINDOWS) if points else []
    if len(windows) < _WINDOWS:
        return Trend(total=max(0, points[-1][1] - points[0][1])) if points else Trend()
    trend = _across(windows)
    if not trend.rate:
        return _begun_late(points, trend)
    if check_end and _ends_flat(points, trend.rate):
        return Trend(0.0, trend.total, 0.0, trend.base)
    return trend


def _late_rate(passes: Sequence[Points]) -> float:
    """Of a rise straight through the last two passes, after one in which the level stood still."""
    late, before = carried(passes[-2:]), passes[-3]
    moved = max(value for _, value in before) - _floor(before)
    stood_still = moved < late.rate * (before[-1][0] - before[0][0]) / 4
    return late.rate if stood_still and not late.doubtful and late.steps is None else 0.0


def carried(passes: Sequence[Points]) -> Trend:
    """What carries over from each pass to the next."""
    passes = [points for points in passes if points]
    if len(passes) < 2:
        return Trend()
    whole = [point for points in passes for point in points]
    if len(passes) == 2:
        # One boundary cannot tell a leak from a one-off, so the rise must run straight through it.
        trend, first = within(whole), passes[0]
        jump = _floor(passes[1]) - first[-1][1]
        margin = trend.rate * (first[-1][0] - first[0][0]) / 4
        if jump < -2 * margin:
            return Trend(0.0, trend.total, 0.0, trend.base)
        return replace(trend, doubtful=abs(jump) > margin)
    if len(passes) <= _WINDOWS:
        windows = [_after_warmup(passes[0]), *passes[1:]]
    else:
        later = passes[1:]
        cuts = [len(later) * index // _WINDOWS for index in range(_WINDOWS + 1)]
        windows = [[point for each in later[a:b] for point in each] for a, b in pairwise(cuts)]
    trend = _across(windows)
    if not trend.rate and len(passes) > 3 and any(within(each).rate for each in passes[-3:]):
        trend = replace(trend, rate=_across(passes[-3:]).rate)  # it began in a later pass
        whole = [point for points in passes[-3:] for point in points]
    # A rise that began late is understated by the floors before it, and lifts too few of three.
    if (trend.rate or len(passes) == 3) and (rate := _late_rate(passes)) > 2 * trend.rate:
        trend = replace(trend, rate=rate)
    rose_inside = within(passes[-2]).rate > _LEVELLED * trend.rate
    if trend.rate and rose_inside and _ends_flat(whole, trend.rate):
        return Trend(0.0, trend.total, 0.0, trend.base)
    return trend
