"""A gate that judged nothing, or less than it was asked to, says so."""

from __future__ import annotations

from .._model.record import Record
from .._model.results import Verdict, finding
from .._model.settings import Settings

_NOTHING = (
    "nothing could be judged in this test",
    "It ran no model and no loop that could be seen, and no limit applies to it.",
    "Wrap the work with the `torchperf` fixture, or set a limit such as max_time.",
)


def _whole_test(records: list[Record]) -> Record:
    """The record that takes findings about the test itself."""
    for record in records:
        if record.kind == "test":
            return record
    records.append(Record("test", "test"))
    return records[-1]


def _check_limits(records: list[Record], settings: Settings) -> None:
    by_name = {record.name: record for record in records}
    for metric, name, limit in settings.required():
        record = by_name.get(name)
        if record is None:
            text = f"{limit.source} names the measurement `{name}`, which never happened"
            happened = f"This test measured: {', '.join(by_name) or 'nothing'}."
            found = finding(metric, "fail", text, happened, limit=limit.value)
            _whole_test(records).findings.append(found)
        elif all(found.metric != metric for found in record.findings):
            text = f"{metric} was not measured here, so {limit.source} was not applied"
            record.findings.append(finding(metric, "inconclusive", text, limit=limit.value))
    judged = {found.metric for record in records for found in record.findings}
    for layer in settings.layers:
        for (metric, _), plain in layer.limits.items():
            # No start-up, and no compiling, is within any limit.
            unpaid = metric in ("startup", "compile_time", "recompiles", "denormal_slowdown")
            if layer.own and plain and records and metric not in judged and not unpaid:
                text = f"{metric} was not measured in this test, so {plain.source} was not applied"
                records[0].findings.append(finding(metric, "inconclusive", text))


def judge_coverage(records: list[Record], settings: Settings, *, strict: bool) -> bool:
    """Adds findings for limits that met no measurement. Returns whether nothing was judged."""
    measured = any(record.kind != "test" for record in records) or any(
        found.verdict in ("pass", "fail") and found.metric != "startup"
        for record in records
        for found in record.findings
    )
    _check_limits(records, settings)
    if not measured:
        verdict: Verdict = "fail" if strict else "note"
        _whole_test(records).findings.append(finding("measured", verdict, *_NOTHING, unit="count"))
    return not measured
