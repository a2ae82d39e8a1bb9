"""What the tables hold for a sweep, and what the closing summary leaves to others."""

from dataclasses import replace

import made_up
import pytest

from pytest_torchperf._model.details import Details, SizeResult
from pytest_torchperf._model.results import NO_PAIRS, finding
from pytest_torchperf._reports import terminal
from pytest_torchperf._reports.document import Report
from pytest_torchperf._reports.markdown import to_markdown
from pytest_torchperf._reports.page import to_html


def said(lines):
    return " ".join(word for line in lines for word in line.text.split())


@pytest.mark.parametrize("width", [30, 80, None])
def test_sizes_show_throughput_devices_and_copies(width):
    metrics = {"time": 0.5, "throughput": 8, "peak_memory[cuda:0]": 2048, "copied[a -> b]": 3072}
    sizes = [SizeResult((4,), metrics), SizeResult((9,), {}, predicted=True)]
    each = made_up.measured("sweep", details=Details(sizes=sizes), time=0.5)
    report = Report([made_up.result("test_a", each)])
    shown = said(terminal.full(report, width, causes=True)) if width else to_html(report)
    shown = shown.replace("<wbr>", "")
    words = ("throughput", "8/s", "peak_memory[cuda:0]", "2 KiB", "copied[a", "3 KiB", "unknown")
    assert [word for word in words if word not in shown] == []


def test_the_table_shows_the_size_at_which_a_sweep_failed():
    sizes = [SizeResult((4,), {"total_memory": 1024})]
    sizes.append(SizeResult((9,), {"total_memory": 4096}, predicted=True))
    over = made_up.over("total_memory", 4096, 2048)
    each = made_up.measured("sweep", over, details=Details(sizes=sizes), total_memory=1024)
    report = Report([made_up.result("test_a", each, outcome="failed")])
    shown = " ".join(said(terminal.full(report, 80, causes=False)).split())
    assert "predicted fails with total_memory 4 KiB" in shown
    assert shown.count("fails with") == 1


def test_a_machine_is_named_once_whatever_each_shard_imported():
    machines = [made_up.MACHINE, replace(made_up.MACHINE, packages={"transformers": "5.0"})]
    report = Report([made_up.passing("test_a")], machines)
    assert [form(report).count("Some CPU") for form in (to_html, to_markdown)] == [1, 1]


@pytest.mark.parametrize("verdict", ["no_baseline", "not_comparable"])
def test_a_test_left_out_of_a_comparison_is_not_sent_to_baselines(verdict):
    each = made_up.measured("forward", finding("time", verdict, "it is new", code=NO_PAIRS))
    assert terminal.closing(Report([made_up.result("test_a", each)]), 80) == []
