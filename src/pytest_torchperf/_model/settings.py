"""What a test asks for: limits, tolerances and mode, merged from markers and configuration."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeVar

from .dry_runs import ABSENT, Kernels
from .metrics import METRICS, TIME_TOLERANCES, Tolerance
from .units import Basis, QuantityError, parse_limit, parse_tolerance

MODES = ("gate", "warn", "off")
#: Each metric, by what its limit is called.
LIMITS = {row.argument: name for name, row in METRICS.items()}
_ARGUMENTS = (*LIMITS, "tolerance", "mode", "isolate", "dry_run")
_T = TypeVar("_T")


class SettingsError(ValueError):
    """A marker argument or configuration value that cannot be used."""


@dataclass(frozen=True)
class Limit:
    value: float
    basis: Basis
    #: The limit as written and where, for messages: "max_time=20ms on the test".
    source: str


@dataclass(frozen=True)
class Layer:
    """One marker, or the configuration. `None` switches a metric off."""

    #: Keyed by metric and measurement name; no name means every measurement.
    limits: Mapping[tuple[str, str | None], Limit | None] = field(default_factory=dict)
    tolerances: Mapping[str, Tolerance | None] = field(default_factory=dict)
    mode: str | None = None
    isolate: bool | None = None
    #: Written on the test itself, so each measurement that it names has to happen.
    own: bool = False
    dry_run: bool | str | None = None


def family(name: str) -> str:
    """The name that covers this measurement of a watched test: "forward" for "forward2"."""
    return name.rstrip("0123456789")


@dataclass(frozen=True)
class Settings:
    """Layers, nearest first."""

    layers: tuple[Layer, ...] = ()
    #: In a watched test the user names nothing, so a limit on "forward" covers "forward2" too.
    watched: bool = False

    def _family(self, name: str) -> str:
        return family(name) if self.watched else name

    @cached_property
    def _named(self) -> frozenset[str]:
        """The metrics that have a limit or are off. Most tests have none, and ask often."""
        return frozenset(metric for layer in self.layers for metric, _ in layer.limits)

    def _limits(self, metric: str, name: str) -> Iterator[Limit | None]:
        keys = ((metric, name), (metric, self._family(name)), (metric, None))
        return (layer.limits[key] for layer in self.layers for key in keys if key in layer.limits)

    def limit(self, metric: str, name: str) -> Limit | None:
        """The user's limit on a metric of the measurement `name`, if there is one."""
        return next(self._limits(metric, name), None) if metric in self._named else None

    def is_off(self, metric: str, name: str) -> bool:
        return metric in self._named and next(self._limits(metric, name), True) is None

    def limits_any(self, *metrics: str, kind: str = "") -> bool:
        """Whether one of the metrics has a limit on a measurement whose name starts with `kind`."""
        return not self._named.isdisjoint(metrics) and any(
            limit is not None
            and metric in metrics
            and (name in (None, self._family(kind)) or str(name).startswith(kind))
            for layer in self.layers
            for (metric, name), limit in layer.limits.items()
        )

    def tolerance(self, key: str, default: Tolerance | None = None) -> Tolerance | None:
        """The tolerance for a metric or `saved_time`. None means that it is not compared."""
        given = (layer.tolerances[key] for layer in self.layers if key in layer.tolerances)
        return next(given, default or TIME_TOLERANCES.get(key) or METRICS[key].tolerance)

    @property
    def mode(self) -> str:
        return next((layer.mode for layer in self.layers if layer.mode), "gate")

    @property
    def isolate(self) -> bool:
        return next((layer.isolate for layer in self.layers if layer.isolate is not None), False)

    @cached_property
    def dry_run(self) -> Kernels | None:
        given = next((layer.dry_run for layer in self.layers if layer.dry_run is not None), False)
        return "cuda" if given == "cuda" else "native" if given else None

    def without_absent(self) -> Settings:
        """A dry run passes over the limits that it cannot try, unless they are meant for it."""
        if not self.dry_run:
            return self
        layers = []
        for layer in self.layers:
            for (metric, _), limit in layer.limits.items():
                if limit and metric in ABSENT and (layer.own or layer.dry_run):
                    why = f"a dry run has no {metric}. Limit it in a test that runs for real"
                    raise SettingsError(f"{limit.source} is refused: {why}")
            limits = {key: limit for key, limit in layer.limits.items() if key[0] not in ABSENT}
            layers.append(replace(layer, limits=limits))
        return replace(self, layers=(*layers, Layer({(metric, None): None for metric in ABSENT})))

    def required(self) -> list[tuple[str, str | None, Limit]]:
        """Metric, measurement name and limit, for each limit on the test's own marker."""
        own = (each for layer in self.layers if layer.own for each in layer.limits.items())
        return [(metric, name, limit) for (metric, name), limit in own if limit]


def unknown(word: str, what: str, known: Iterable[str]) -> SettingsError:
    import difflib  # every pytest run loads this module

    known = list(known)
    for wrong, right, better in (("max_", "min_", "more"), ("min_", "max_", "less")):
        if (meant := word.replace(wrong, right, 1)) in known:
            return SettingsError(f"{word} is refused, since {better} is better. Write {meant}")
    nearest = difflib.get_close_matches(word, known, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return SettingsError(f"unknown {what} {word!r}.{hint} Accepted: {', '.join(known)}")


def _read(label: str, given: object, parse: Callable[[object], _T]) -> _T | None:
    if given is None or (isinstance(given, str) and given.strip().lower() == "off"):
        return None
    try:
        return parse(given)
    except QuantityError as error:
        raise SettingsError(f"{label}={given!r} is refused: {error}") from None


def _limit(metric: str, label: str, given: object, place: str) -> Limit | None:
    parsed = _read(label, given, lambda text: parse_limit(metric, text))
    return parsed and Limit(*parsed, source=f"{label}={given} {place}")


def _tolerances(label: str, given: object) -> dict[str, Tolerance | None]:
    if not isinstance(given, Mapping):
        raise SettingsError(f'{label}={given!r} is refused. Accepted: a dict, as {{"flops": "1%"}}')
    known = [*METRICS, "saved_time"]
    tolerances = {}
    for key, value in given.items():
        if key not in known:
            raise unknown(str(key), f"{label} key", known)
        tolerances[key] = _read(f"{label}[{key}]", value, partial(parse_tolerance, key))
    return tolerances


def read_layer(
    arguments: Mapping[str, object], place: str, *, prefix: str = "", own: bool = False
) -> Layer:
    """Check marker arguments. `place` ends each limit's source: "on the class"."""
    limits: dict[tuple[str, str | None], Limit | None] = {}
    for key, given in arguments.items():
        if key not in _ARGUMENTS:
            raise unknown(key, "argument", _ARGUMENTS)
        if (metric := LIMITS.get(key)) is None:
            continue
        if not isinstance(given, Mapping):
            limits[metric, None] = _limit(metric, prefix + key, given, place)
            continue
        for name, value in given.items():
            if not isinstance(name, str):
                raise SettingsError(f"{key} has the key {name!r}. Accepted: measurement names")
            limits[metric, name] = _limit(metric, f"{key}[{name}]", value, place)
    mode, isolate = arguments.get("mode"), arguments.get("isolate")
    if mode is not None and not (isinstance(mode, str) and mode in MODES):
        raise unknown(str(mode), "mode", MODES)
    if isolate is not None and not isinstance(isolate, bool):
        raise SettingsError(f"isolate={isolate!r} is refused. Accepted: True or False")
    dry_run = arguments.get("dry_run")
    if not isinstance(dry_run, bool | None) and not (
        isinstance(dry_run, str) and dry_run == "cuda"
    ):
        raise SettingsError(f'dry_run={dry_run!r} is refused. Accepted: True, "cuda" or False')
    tolerances = _tolerances(f"{prefix}tolerance", arguments.get("tolerance", {}))
    return Layer(limits, tolerances, mode, isolate, own, dry_run)
