"""A gate that judged nothing, or less than it was asked to, says so."""

from __future__ import annotations

from collections.abc import Mapping

from .._model.record import Record
from .._model.results import INTERNAL_ERROR, MEASURED, Verdict, finding
from .._model.settings import Settings
from .._model.units import size

_NOTHING = (
    "nothing could be judged in this test",
    "It ran no model and no loop that could be seen, and no limit applies to it.",
    "Wrap the work with the `torchperf` fixture, or set a limit such as max_time.",
)
_MEMORY = ("peak_memory", "allocated", "peak_ram")
_NEVER_CALLED = (
    "no model was seen to be called, so only building and loading were measured",
    "Call it as model(x), not model.forward(x), or wrap the work with the `torchperf` fixture.",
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


def doubt_meta(record: Record) -> None:
    """Tensors on the meta device take no memory, so a limit on memory has not been tried."""
    unseen = record.work.meta_bytes if record.work else 0
    for index, found in enumerate(record.findings):
        within = found.verdict == "pass" and found.metric in _MEMORY
        if not (unseen and within and found.value is not None and found.limit is not None):
            continue
        if unseen > min(record.metrics.get("allocated", 0), found.limit - found.value):
            text = f"{found.metric} {size(found.value)} leaves out {size(unseen)} of meta tensors"
            cure = "Measure on a real device, or trace a size with sweep(predict=...)."
            record.findings[index] = finding(
                found.metric, "inconclusive", text, cure, limit=found.limit
            )


def judge_coverage(records: list[Record], settings: Settings, *, strict: bool) -> bool:
    """Adds findings for limits that met no measurement. Returns whether nothing was judged."""
    measured = any(record.kind != "test" for record in records) or any(
        found.verdict in ("pass", "fail") and found.metric != "startup"
        for record in records
        for found in record.findings
    )
    kinds = {record.kind for record in records}
    _check_limits(records, settings)
    if not measured:
        verdict: Verdict = "fail" if strict else "note"
        _whole_test(records).findings.append(finding(MEASURED, verdict, *_NOTHING, unit="count"))
    elif "test" in kinds and {"test"} < kinds <= {"test", "construct", "load"}:
        found = finding(MEASURED, "note", *_NEVER_CALLED, unit="count")
        _whole_test(records).findings.append(found)
    return not measured


def report_errors(records: list[Record], errors: Mapping[str, str], *, strict: bool) -> None:
    """`errors` holds the plugin's own, by what it was doing."""
    for doing, error in errors.items():
        headline = f"torchperf failed while {doing}, so that was not checked"
        verdict: Verdict = "fail" if strict else "inconclusive"
        cure = "This is a fault in pytest-torchperf, not in the test. Please report it."
        found = finding(INTERNAL_ERROR, verdict, headline, error, cure, unit="count")
        (records[0] if records else _whole_test(records)).findings.append(found)
