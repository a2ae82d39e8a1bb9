"""`summary.md` shows both values wherever there is a reference."""

from dataclasses import replace

from made_up import measured, result

from pytest_torchperf._model.details import Details, Interval
from pytest_torchperf._model.results import finding
from pytest_torchperf._reports.document import Report
from pytest_torchperf._reports.markdown import to_markdown


def compared(metric, verdict, before, value):
    return replace(finding(metric, verdict, "words", value=value), before=before)


def test_counts_and_paired_times_have_their_references():
    findings = [
        compared("ops", "pass", 100, 104),
        compared("flops", "not_comparable", 100, 280),
        compared("hidden_syncs", "note", 100, 10),
        compared("syncs", "pass", 1, 1),
        compared("time", "fail", 0.01, 0.011),
    ]
    paired = Details(intervals=[Interval("time", 0.1, 0.08, 0.12, 5)])
    forward = measured("forward", *findings, details=paired, ops=104, flops=280, time=0.5)
    summary = to_markdown(Report([result("test_a", forward)]))
    moved = summary.partition("### Counts that moved")[2].partition("<details>")[0]
    assert [line.partition("forward</code> | ")[2] for line in moved.split("\n")[4:-2]] == [
        "<code>hidden_syncs</code> | 100 | 10 | -90.0% |",
        "<code>flops</code> | 100 | 280 | +180.0%, not compared |",
        "<code>ops</code> | 100 | 104 | +4.0% |",
    ]
    assert "<code>time</code> | 10 ms | 11 ms | +10.0% |" in summary
    assert "| **10 ms → 11 ms** | 100 → 104 | 100 → 280 |" in summary
