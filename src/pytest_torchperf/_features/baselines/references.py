"""Builds each test's reference from its baseline file and the run's options."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial

import pytest

from ..._model.settings import Settings
from ..._session.configuration import opted_in
from ..._session.gate import GATE
from ..._session.hooks import Reference
from ..against.checkouts.git import GitError
from .accepting.merged import merged_into
from .accepting.recording import waivers_in
from .accepting.reference import Accepting
from .entry import Measurements, Tests, with_figures
from .format import BaselineError
from .gains import PLACES
from .places import against, command, place_of
from .store import Store
from .verdicts import Baseline

_ACCEPT = "--torchperf-accept"


class References:
    def __init__(self, config: pytest.Config, copies: Mapping[str, str] | None) -> None:
        self._config, self._store = config, Store(config.rootpath, copies)
        self._files: dict[str, tuple[Tests, str | None]] = {}

    def _read(self, item: pytest.Item) -> tuple[Measurements, str | None]:
        """The test's entries, or why its file cannot be read."""
        if (place := place_of(item)) is None:
            return {}, None
        source, test = place
        if source not in self._files:
            try:
                self._files[source] = self._store.read(source), None
            except BaselineError as error:
                self._files[source] = {}, str(error)
        tests, why = self._files[source]
        return tests.get(test, {}), why

    @cached_property
    def _merged(self) -> frozenset[str] | None:
        try:
            return merged_into(self._config.rootpath, against(self._config) or "")
        except GitError:
            return None

    def holding(self, item: pytest.Item) -> frozenset[str]:
        """The ids of the test's waivers that the git ref is known to lack."""
        ids = frozenset(waiver.id for waiver in waivers_in(self._read(item)[0]))
        return ids - self._merged if ids and self._merged is not None else frozenset()

    def _command(self, item: pytest.Item, *options: str) -> str:
        if (place := place_of(item)) is None:
            return f"set --rootdir to a directory that holds {item.path}"
        return command(self._config, [place], *options, unmarked=not opted_in(item))

    def of(self, item: pytest.Item, settings: Settings, paired: Reference | None) -> Reference:
        """`paired` is the comparison with a git ref, which stands in for the stored counts."""
        option, typed = self._config.getoption, partial(self._command, item)
        accepts = option("torchperf_accept")
        updates = option("torchperf_update") or (accepts and paired is None)
        entries, error = self._read(item)
        counted = with_figures(entries)
        if paired is None:
            self._config.stash[GATE].results.note(PLACES, (place_of(item), not opted_in(item)))
            own = Baseline(counted, settings, typed("--torchperf-update"), updates, error)
            return Accepting(own, entries, settings, None if accepts else typed(_ACCEPT), updates)
        sides = {name: option(f"torchperf_{name}", None) for name in ("against", "python")}
        given = (f"--torchperf-{name}={value}" for name, value in sides.items() if value)
        records = updates or bool(accepts and counted)
        to_waive = None if accepts else typed(*given, _ACCEPT)
        waiving = self.holding(item), to_waive, error
        return Accepting(paired, entries, settings, typed(_ACCEPT), records, *waiving)
