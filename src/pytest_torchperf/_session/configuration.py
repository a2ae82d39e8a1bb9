"""Reads settings from markers, the command line and pytest's configuration."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import pytest

from .._model.settings import LIMITS, MODES, Layer, Settings, SettingsError, read_layer, unknown
from .._model.units import QuantityError, parse_limit


def _ini(config: pytest.Config, key: str) -> Any:
    try:
        return config.getini(key)
    except (TypeError, pytest.UsageError) as error:  # the second from pytest 9.2
        raise SettingsError(f"{error}. Write limits as text, and tolerances as a list") from None


def _tolerances(lines: list[str] | Mapping[str, object]) -> Mapping[str, object]:
    if isinstance(lines, Mapping):
        return lines
    pairs = {}
    for line in lines:
        key, equals, value = line.partition("=")
        if not equals:
            raise SettingsError(f"torchperf_tolerance has {line!r}. Accepted: lines as flops=1%")
        pairs[key.strip()] = value.strip()
    return pairs


def _refuse_unknown(config: pytest.Config, known: list[str]) -> None:
    """pytest only warns of a misspelt key, and the limit would be lost."""
    written = getattr(config, "_inicfg", None)  # `inicfg` is deprecated from pytest 9
    for key in getattr(config, "inicfg", ()) if written is None else written:
        if key.lower().startswith("torchperf") and key not in known:
            raise unknown(key, "key", known)


def configured(config: pytest.Config) -> Layer:
    """The outermost layer of every test's settings."""
    file = config.inipath.name if config.inipath else "the configuration"
    try:
        keys = ["mode", *LIMITS]
        _refuse_unknown(
            config, [f"torchperf_{key}" for key in (*keys, "tolerance", "against_budget")]
        )
        arguments = {key: _ini(config, f"torchperf_{key}") for key in keys}
        arguments = {key: value for key, value in arguments.items() if value not in (None, "")}
        arguments["mode"] = config.getoption("torchperf_mode") or arguments.get("mode")
        arguments["tolerance"] = _tolerances(_ini(config, "torchperf_tolerance"))
        return read_layer(arguments, f"in {file}", prefix="torchperf_")
    except SettingsError as error:
        raise pytest.UsageError(f"torchperf: in {file}: {error}") from None


def against_budget(config: pytest.Config) -> float | None:
    """The seconds for which `--torchperf-against` may add pairs, if the user has set them."""
    key = "torchperf_against_budget"
    try:
        return parse_limit("time", given)[0] if (given := _ini(config, key)) else None
    except (SettingsError, QuantityError) as error:
        raise pytest.UsageError(f"torchperf: {key} is refused: {error}") from None


def uses_fixture(item: pytest.Item) -> bool:
    return "torchperf" in getattr(item, "fixturenames", ())


def opted_in(item: pytest.Item) -> bool:
    return bool(item.get_closest_marker("torchperf")) or uses_fixture(item)


def is_marked(item: pytest.Item) -> bool:
    everything: bool = item.config.getoption("torchperf_all")
    return opted_in(item) or (everything and isinstance(item, pytest.Function))


def timeout_of(item: pytest.Item) -> float | None:
    """The limit that pytest-timeout puts on this test, if that plugin is there."""
    if not hasattr(item.config.option, "timeout_method"):
        return None
    mark = item.get_closest_marker("timeout")
    given = [*mark.args[:1], mark.kwargs.get("timeout")] if mark else []
    given += [item.config.getoption("timeout"), os.environ.get("PYTEST_TIMEOUT")]
    given.append(item.config.getini("timeout"))
    try:
        return max(0, float(next(each for each in given if each not in (None, "")))) or None
    except (StopIteration, TypeError, ValueError):
        return None


def runs_nothing(config: pytest.Config) -> bool:
    """Whether pytest only lists things. `--setup-plan` switches `--setup-only` on."""
    listings = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")
    return any(config.getoption(option, False) for option in listings)


def settings_of(item: pytest.Item, outermost: Layer) -> Settings:
    layers = []
    for node in reversed(item.listchain()):
        own = node is item
        place = "test" if own else "class" if isinstance(node, pytest.Class) else "module"
        # A parameter's own marks come last in the list, and are nearer than the function's.
        for mark in reversed([mark for mark in node.own_markers if mark.name == "torchperf"]):
            try:
                if mark.args:
                    raise SettingsError('it takes keyword arguments only, as max_time="20ms"')
                layers.append(read_layer(mark.kwargs, f"on the {place}", own=own))
            except SettingsError as error:
                raise SettingsError(f"marker on {node.nodeid}: {error}") from None
    try:
        settings = Settings((*layers, outermost), watched=not uses_fixture(item)).without_absent()
    except SettingsError as error:
        raise SettingsError(f"marker on {item.nodeid}: {error}") from None
    # From the command line, `warn` and `off` hold for the whole run: no marker is stricter.
    forced = item.config.getoption("torchperf_mode")
    if forced and MODES.index(forced) > MODES.index(settings.mode):
        return Settings((Layer(mode=forced), *settings.layers), settings.watched)
    return settings
