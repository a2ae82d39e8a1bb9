"""`index.html`: one file that needs no network, and no script except to filter and sort."""

from __future__ import annotations

import base64
import functools
import hashlib
import re
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup, escape

from ..._model import units
from ..._model.details import Change
from ..._model.metrics import METRICS
from ..._model.results import Finding, MeasurementResult
from .. import figures, text, triage
from ..document import GENERATOR, Report
from . import comparison, rows, tiles

#: Plots are added, worst test first, while the page stays under this size.
MOST_BYTES = 9_500_000
#: Points to a series: about one for every two pixels, and fewer for the passes of a large run.
_FINE_POINTS, _COARSE_POINTS = 160, 40
_LARGE_RUN = 300
#: So many failures start unfolded; more would only slow the page down.
_OPEN_TESTS = 12
_MOST_CHANGES = 20
_QUIET = ("pass", "no_baseline", "not_comparable")
#: Where a test's plots go. Text from a test cannot hold it, because `<` is escaped.
_SLOT = "<!--plots-->"
_LEFT_OUT = '<p class="remark">Plots are left out of a report this large; see results.json.</p>'


@functools.lru_cache(maxsize=4096)
def _prose(line: str) -> Markup:
    """A line of a message, with what it puts in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text.plain(line)))))


def _changes(measurement: MeasurementResult) -> list[Change]:
    """The largest for each metric and scope; their units differ, so they are ranked apart."""
    groups: dict[tuple[str, str], list[Change]] = {}
    for change in measurement.details.changes:
        groups.setdefault((change.metric, change.scope), []).append(change)
    ranked = (sorted(each, key=lambda c: -abs(c.after - c.before)) for each in groups.values())
    return [change for group in ranked for change in group[:_MOST_CHANGES]]


def _swept(measurement: MeasurementResult) -> list[str]:
    """A metric that is zero at every size gets no column."""
    sizes = measurement.details.sizes
    names = {name for row in sizes for name, value in row.metrics.items() if value}
    known = [name for name in text.COLUMNS if name in names]
    return known + sorted(filter(text.is_by_device, names))


def _quiet_checks(measurement: MeasurementResult) -> tuple[list[Finding], int]:
    """The findings that are folded away, and how many of them passed."""
    quiet = [found for found in measurement.findings if found.verdict in _QUIET]
    return quiet, sum(found.verdict == "pass" for found in quiet)


def _asset(name: str) -> str:
    return (resources.files(__package__.rpartition(".")[0]) / "assets" / name).read_text(
        encoding="utf-8"
    )


def _as_text(value: object) -> object:
    """Applied to everything that the template prints, before it is escaped."""
    return text.plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = jinja2.Environment(
    # Indentation is a third of a large page.
    loader=jinja2.FunctionLoader(lambda name: re.sub(r"\n\s*", "\n", _asset(name))),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.filters["prose"] = _prose
_TEMPLATES.globals.update(text=text, triage=triage, figures=figures, plural=units.plural)
_TEMPLATES.globals.update(label=tiles.label, changes=_changes, swept=_swept)
_TEMPLATES.globals.update(tone_of=comparison.tone_of, quiet_checks=_quiet_checks)


def render(template: str, **values: object) -> str:
    """Another page in the report's style."""
    return _TEMPLATES.get_template(template).render(style=Markup(_asset("report.css")), **values)


def to_html(report: Report, most_bytes: int = MOST_BYTES) -> str:
    tests, script, template = triage.entries(report), _asset("report.js"), _TEMPLATES.get_template
    skeleton = template("page.html").render(
        generator=GENERATOR,
        metrics=METRICS,
        report=report,
        tests=tests,
        rows=rows.rows(tests),
        columns={key: heading for key, (heading, _) in rows.COLUMNS.items()},
        refs=list(comparison.headlines(report.tests)),
        with_change=any(map(comparison.has_reference, report.tests)),
        open_tests=_OPEN_TESTS,
        slot=Markup(_SLOT),
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    first, *pieces = skeleton.split(_SLOT)
    slots = [(entry, each) for entry in tests for each in entry.test.measurements]
    room = most_bytes - sum(len(each.encode()) for each in (first, *pieces))
    room -= len(slots) * len(_LEFT_OUT)
    parts: Any = template("parts.html").module
    page = [first]
    for (entry, measurement), piece in zip(slots, pieces, strict=True):
        plots = _LEFT_OUT
        if room > 0:
            coarse = len(slots) > _LARGE_RUN and entry.standing == "passed"
            points = _COARSE_POINTS if coarse else _FINE_POINTS
            drawn = figures.of_measurement(measurement, points, entry.test.measurements)
            full = str(parts.plots(drawn))
            room -= len(full.encode()) - len(_LEFT_OUT)
            plots = full if room >= 0 else plots
        page += [plots, piece]
    return "".join(page)
