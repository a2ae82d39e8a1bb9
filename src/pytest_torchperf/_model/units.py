"""Quantities as users write them and as messages print them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from numbers import Real
from typing import Literal

from .metrics import METRICS, Tolerance, Unit

#: What a limit bounds: the metric, a multiple of the steady time, growth per epoch or in all.
Basis = Literal["value", "steady", "epoch", "total"]

_SECONDS = {
    "": 1.0,
    **dict.fromkeys(("ns", "nsec", "nanosecond", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "µs", "μs", "usec", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "msecs", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
}
# A bare "M" is left out: it is a power of 1000 to Kubernetes, and of 1024 to Docker and Slurm.
_BYTES = {
    **dict.fromkeys(("", "b", "byte", "bytes"), 1.0),
    **{f"{prefix}b": 1000.0**power for power, prefix in enumerate("kmgt", start=1)},
    **{f"{prefix}ib": 1024.0**power for power, prefix in enumerate("kmgt", start=1)},
    **{f"{prefix}i": 1024.0**power for power, prefix in enumerate("kmgt", start=1)},
}
_STEP_WORDS = ("step", "call", "batch", "iteration", "iter", "it")
#: What a rate counts, as in "40 tokens/s". Bytes and FLOPs are not items.
_ITEMS = r" ?\b(?![kmgt]?(?:i?b|bytes?|flops?)$)[a-z]{2,}$"
_COUNTS = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_FORMS: dict[Unit, str] = {
    "s": '"20ms", "1.5 s" (ns, us, ms, s, min) or a number of seconds',
    "B": '"64MiB", "1.5 GB" (B, kB, MB, GB, TB, KiB, MiB, GiB, TiB) or a number of bytes',
    "B/step": '"16KiB/step", "10MB/epoch", "100MB" for the total, or a number of bytes per step',
    "share": 'a percentage from "0%" to "100%"',
    "x": '"1.25x" or a number',
    "count": 'a number, or "1.5G" (k, M, G, T)',
    "count/step": 'a number per step, such as 0.5 or "0.5/step"',
    "count/s": '"4000/s", "1.5k tokens/s", "90/min" or a number a second',
    "exponent": "a number, such as 1.3",
}
_QUANTITY = re.compile(
    r"(?P<number>[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf))"
    r" ?(?P<unit>(?:(?!per )[^\s/\d]+(?: (?!per )[a-z]+)?)?)"
    r" ?(?:(?:/ ?|\bper )(?P<per>\w+))?"
)


class QuantityError(ValueError):
    """A limit or tolerance that cannot be read. The text gives the cause and the accepted forms."""


def _split(given: object) -> tuple[float, str, str]:
    """Number, unit and the word after a slash."""
    if isinstance(given, bool) or not isinstance(given, (Real, str)):  # numpy's numbers are Real
        raise QuantityError(f"a {type(given).__name__} is not a quantity")
    text = " ".join(str(given).lower().split())
    if "," in text:
        raise QuantityError("a comma is ambiguous: write decimals with a point, and no separators")
    match = _QUANTITY.fullmatch(text)
    if match is None:
        raise QuantityError("it is not a number with a unit")
    number = float(match["number"])
    if not math.isfinite(number):
        raise QuantityError("it is not a finite number")
    if number < 0:
        raise QuantityError("it is negative")
    return number, match["unit"], match["per"] or ""


def _read_limit(metric: str, given: object) -> tuple[float, Basis]:
    row = METRICS[metric]
    kind, (scales, _) = row.unit, _KINDS[row.unit]
    number, unit, per = _split(given)
    if metric == "warmup" and (unit, per) == ("x", ""):
        return number, "steady"
    if kind == "share" and (number, unit, per) == (0, "", ""):
        return 0.0, "value"
    if metric == "flops":
        unit = re.sub(r" ?flops?$", "", unit)
    if kind == "count/s" and per:
        if per not in _SECONDS:
            raise QuantityError(f"{metric} cannot be given per {per}")
        number, unit, per = number / _SECONDS[per], re.sub(_ITEMS, "", unit), ""
    if unit not in scales:
        raise QuantityError(f"{unit!r} is not a unit of {metric}" if unit else "it needs a unit")
    value = number * scales[unit]
    if not math.isfinite(value) or (kind == "share" and value > 1):
        raise QuantityError("it is too large")
    if kind == "B/step" and per == "epoch":
        return value, "epoch"
    if kind == "B/step" and unit and not per:
        return value, "total"
    per_step = kind in ("B/step", "count/step") or row.per_step or row.inspected
    if per and not (per in _STEP_WORDS and per_step):
        raise QuantityError(f"{metric} cannot be given per {per}")
    return value, "value"


def parse_limit(metric: str, given: object) -> tuple[float, Basis]:
    try:
        return _read_limit(metric, given)
    except QuantityError as error:
        forms = _FORMS[METRICS[metric].unit]
        if metric == "warmup":
            forms += ', or "10x" for that many steady calls'
        raise QuantityError(f"{error}. Accepted: {forms}") from None


def parse_tolerance(metric: str, given: object) -> Tolerance:
    """A percentage of the reference, or an amount in the metric's own unit."""
    row = METRICS["time" if metric == "saved_time" else metric]
    # Beside a default of 5%, a bare 0.1 could mean 10% or a tenth of a byte.
    takes_number = row.tolerance is not None and not row.tolerance.relative
    try:
        number, unit, per = _split(given)
        if (unit, per) == ("%", ""):
            return Tolerance(relative=number / 100)
        if not unit and not per and (takes_number or number == 0):
            return Tolerance(absolute=number)
        if unit and row.unit in ("s", "B"):
            return Tolerance(absolute=_read_limit(row.name, given)[0])
        raise QuantityError("it is not a percentage")
    except QuantityError as error:
        forms = 'a percentage such as "5%"' + (", or a number" if takes_number else "")
        raise QuantityError(f"{error}. Accepted: {forms}") from None


def _digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def _scaled(value: float, steps: tuple[tuple[float, str], ...]) -> str:
    for scale, unit in steps:  # noqa: B007
        if abs(value) >= scale:
            break
    return f"{_digits(value / scale)} {unit}"


def seconds(value: float) -> str:
    return _scaled(value, ((1, "s"), (1e-3, "ms"), (1e-6, "us"))) if value else "0 s"


def size(value: float) -> str:
    steps = ((2**40, "TiB"), (2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B"))
    return _scaled(round(value), steps)


def count(value: float) -> str:
    if abs(value) < 1e6:
        return _digits(value)
    return _scaled(value, ((1e12, "T"), (1e9, "G"), (1e6, "M")))


def percent(share: float) -> str:
    return f"{_digits(share * 100)}%"


def plural(number: float, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{count(number)} {noun}{ending}"


#: The units in which each kind of quantity may be given, and how it is printed.
_KINDS: dict[Unit, tuple[dict[str, float], Callable[[float], str]]] = {
    "s": (_SECONDS, seconds),
    "B": (_BYTES, size),
    "B/step": (_BYTES, lambda value: f"{size(value)}/step"),
    "share": ({"%": 0.01}, percent),
    "x": ({"": 1.0, "x": 1.0}, "{:.2f}x".format),
    "count": (_COUNTS, count),
    "count/s": (_COUNTS, lambda value: f"{count(value)}/s"),
    "count/step": ({"": 1.0}, lambda value: f"{count(value)}/step"),
    "exponent": ({"": 1.0}, "{:.2f}".format),
}


def times(unit: str, before: float, after: float) -> float:
    """How many times `before` it is. A little is added to both, so a rise from 0 is finite."""
    slight = {"s": 1e-6, "B": 4096}.get(unit, 1)
    return (after + slight) / (before + slight) if before > -slight else math.inf


def distance(metric: str, before: float, after: float) -> float:
    """How far a value moved, either way. It ranks the changes of different metrics."""
    unit = METRICS[metric].unit if metric in METRICS else "count"
    return times(unit, *sorted((before, after))) - 1


def show(metric: str, value: float) -> str:
    """A value with its unit. A metric from a later release prints as a plain number."""
    _, printed = _KINDS[METRICS[metric].unit if metric in METRICS else "count"]
    return printed(value)
