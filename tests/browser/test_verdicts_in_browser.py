"""The page never contradicts a verdict, and says where each figure is from."""

from dataclasses import replace
from pathlib import Path

import made_up
from made_up import measured, over, result, within

from pytest_torchperf.__main__ import main
from pytest_torchperf._model.details import Details, Interval, SizeResult, Standing
from pytest_torchperf._model.results import KNOWN, MEASURED, WAIVED, finding
from pytest_torchperf._model.traces import Trace
from pytest_torchperf._reports import folder
from pytest_torchperf._reports.document import Report, join

GIB = 2**30


def against(name, status, *findings, detail="", intervals=(), outcome="passed", time=0.00593):
    standing = Standing("main", "0123456789abcdef", status, detail)
    details = Details(against=standing, intervals=list(intervals))
    return result(name, measured("forward", *findings, details=details, time=time), outcome=outcome)


def paired(name, before, change, **rest):
    verdict = "fail" if change > 0.03 else "pass"
    figures = {"value": before * (1 + change), "limit": before * 1.03}
    found = replace(finding("time", verdict, "time has moved", **figures), before=before)
    interval = Interval("time", change, change - 0.01, change + 0.01, 5)
    outcome = "failed" if verdict == "fail" else "passed"
    return against(name, "compared", found, intervals=[interval], outcome=outcome, **rest)


def tiles(show, *tests):
    page = show(Report(list(tests)))
    page.unfold()
    return list(zip(page.each("dl > div", "node.className"), page.texts("dl > div"), strict=True))


def test_a_paired_tile_shows_the_time_that_was_judged(show):
    slower, same = paired("test_a", 0.00046, 0.12, time=0.000443), paired("test_b", 0.00166, 0)
    assert tiles(show, slower, same) == [
        ("fail", "time 515 us limit 474 us was 460 us 443 us when run alone"),
        ("", "time 1.66 ms limit 1.71 ms 5.93 ms when run alone"),
    ]


def test_a_tile_marks_a_prediction(show):
    sizes = [
        SizeResult((64,), {"peak_memory": 2**20}),
        SizeResult((8192,), {"peak_memory": 32 * GIB}, predicted=True),
    ]
    too_much = over("peak_memory", 32 * GIB, 16 * GIB)
    sweep = measured("sweep", too_much, details=Details(sizes=sizes), peak_memory=2**20)
    dry = measured(details=Details(dry_run="cuda"), total_memory=60 * GIB)
    assert tiles(show, result("test_a", sweep, outcome="failed"), result("test_b", dry)) == [
        ("fail", "peak_memory 32 GiB predicted at size 8192 limit 16 GiB 1 MiB measured"),
        ("", "total_memory 60 GiB predicted"),
    ]


def test_a_tile_has_the_limit_that_decided(show):
    per_epoch = replace(over("ram_growth", 2**20, 2**10), unit="B/epoch")
    findings = [within("ops", 50, 900), over("ops", 50, 42), over("speedup", 1.1, 1.5), per_epoch]
    excused = within("device_growth", 4096, 1024)
    each = measured("f", *findings, excused, ops=50, speedup=1.1, ram_growth=9, device_growth=4096)
    assert tiles(show, result("test_a", each, outcome="failed")) == [
        ("fail", "speedup 1.10x at least 1.50x"),
        ("fail", "ram_growth 1 MiB/epoch limit 1 KiB/epoch 9 B/step measured"),
        ("", "device_growth 4 KiB/step"),
        ("fail", "ops 50 limit 42"),
    ]


def test_what_was_accepted_says_so(show):
    known = finding("warmup", "note", "warmup; known at 3 s", value=3, limit=1, code=KNOWN)
    waived = finding("ops", "note", "ops; waived", value=20, limit=21, code=WAIVED)
    each = measured("forward", known, replace(waived, before=10), warmup=3, ops=20)
    page = show(Report([result("test_a", each)]))
    assert page.texts("dl > div") == ["warmup 3 s limit 1 s known", "ops 20 limit 21 was 10 waived"]
    assert page.texts(".verdict") == ["KNOWN", "WAIVED"]
    assert page.cells()["a"]["Change"] == "+100.0% ops, waived"


def test_each_row_shows_its_change_from_the_ref_or_why_it_has_none(show):
    tests = [
        against("test_unchanged", "unchanged"),
        paired("test_faster", 0.01, -0.37),
        against("test_never", "not_compared", detail="the budget ran out"),
        paired("test_slower", 0.01, 0.12),
    ]
    page = show(Report(tests))
    assert page.texts(".against") == [
        "Against main (0123456789): 2 of 4 tests compared, 1 unchanged, 1 not compared."
    ]
    assert {name: row["Change"] for name, row in page.cells().items()} == {
        "slower": "+12.0% time",
        "faster": "-37.0% time",
        "unchanged": "unchanged",
        "never": "not compared",
    }
    assert "Not compared with main: the budget ran out" in page.texts(".gist")
    assert page.sort("-change") == ["faster", "slower", "unchanged", "never"]


def test_pairs_that_passed_are_not_red_for_a_limit_that_failed(show):
    limited = replace(paired("test_a", 0.01, 0.02), outcome="failed")
    limited.measurements[0].findings.append(over("time", 0.00593, 0.005))
    page = show(Report([limited, paired("test_b", 0.01, 0.12), paired("test_c", 0.01, -0.37)]))
    tones = page.each(".scroll td:nth-child(2)", "[node.textContent, node.className]")
    assert dict(tones) == {"+2.0%": "", "+12.0%": "worse", "-37.0%": "better"}


def test_a_time_that_rose_within_its_tolerance_is_not_called_unchanged(show):
    count = replace(within("ops", 40, 42), before=40)
    time = replace(within("time", 0.014, 0.015), before=0.01)
    tests = [result("test_a", measured("f", count)), result("test_b", measured("f", count, time))]
    changes = [row["Change"] for row in show(Report(tests)).cells().values()]
    assert changes == ["no change", "within tolerance"]


def test_a_tests_own_failure_comes_before_its_limits(show):
    page = show(Report([replace(made_up.failing("test_a"), reason="assert 1 == 2")]))
    own, limit = page.texts(".finding")
    assert own == "FAILED It failed in its own code; see pytest's output. assert 1 == 2"
    assert "time is over" in limit


def test_a_run_that_failed_elsewhere_is_not_green(show):
    page = show(Report([made_up.passing("test_a")], other_failures=["test_b.py::test_plain"]))
    assert page.texts("h1") == ["1 unmeasured test failed. 1 measured test passed"]
    assert "test_b.py::test_plain" in page.texts(".banner.failed")[0]
    assert page.each(".meter i", "node.className") == ["failed", "passed"]


def test_a_cold_start_holds_the_start_up_of_the_whole_test(show):
    parts = measured("construct", time=0.001, startup=0.33), measured("forward", time=0.002)
    page = show(Report([result("test_a", *parts, measured("test", time=1, startup=4.33))]))
    assert page.texts(".cold figcaption") == ["Cold start: 4.33 s"]


def test_a_generations_cold_start_ends_with_its_first_token(show):
    prefill = measured("prefill", details=Details(calls=[(1, 3), (2, 0.01)]), time=0.01)
    parts = measured("construct", time=0.2), measured("load", time=0.1), prefill
    assert show(Report([result("test_a", *parts)])).texts(".cold figcaption") == [
        "Cold start: 3.3 s"
    ]


def test_rows_name_their_shard_and_why_they_were_skipped(show, tmp_path):
    skipped = replace(result("test_gpu", outcome="skipped"), reason="needs a GPU")
    shards = {"linux": [made_up.passing("test_a"), skipped], "mac": [made_up.failing("test_a")]}
    link = show(Report(shards["mac"])).each(".name a", "node.hash")[0]
    for name, tests in shards.items():
        folder.write(Report(tests), tmp_path / "shards" / name / "report")
    main(["merge", str(tmp_path / "shards"), "-o", str(tmp_path / "all")])
    page = show(tmp_path / "all")
    assert page.each(".shard", "node.textContent") == ["shard mac", "shard linux", "shard linux"]
    assert page.each(".skipped .gist", "node.textContent") == ["needs a GPU"]
    assert len(set(page.each(".test", "node.id"))) == 3
    page.open(page.address + link)
    assert page.texts(".linked .shard") == ["shard mac"]


def test_a_shard_that_judged_a_test_is_not_marked_for_one_that_did_not(show):
    idle = result("test_a", measured("test", finding(MEASURED, "note", "nothing was judged")))
    shards = {"cpu": Report([idle], unjudged=[idle.id]), "gpu": Report([made_up.passing("test_a")])}
    page = show(join({Path(name): report for name, report in shards.items()}))
    assert page.texts(".badge, .shard") == ["not judged", "shard cpu", "passed", "shard gpu"]


def test_only_the_reports_own_traces_are_linked(show):
    paths = {"traces/a-ref.torchperf.json": "main", "javascript:alert(1)": "", "../b.json": ""}
    traces = [Trace(path, 5, ref=ref) for path, ref in paths.items()]
    page = show(Report([result("test_a", measured(details=Details(traces=traces)))]))
    assert page.texts("section a") == ["main, 5 calls"]
    place = page.address.removesuffix("index.html")
    assert page.each("section a", "node.href") == [f"{place}traces/a-ref.torchperf.json"]


def test_results_of_the_first_release_open(show, tmp_path):
    stored = Path(made_up.__file__).with_name("format1.json")
    main(["merge", str(stored), "-o", str(tmp_path)])
    page = show(tmp_path)
    assert len(page.listed()) == stored.read_text("utf-8").count('"outcome"')
    assert page.texts(".test.failed dl > .fail")
