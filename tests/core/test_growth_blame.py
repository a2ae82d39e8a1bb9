"""The right owner or none, workers that only settle, and allocators that hide their heap."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_torchperf._checks.growth.rules import ram_growth
from pytest_torchperf._model.growth import Levels, Series
from pytest_torchperf._probes.system import host

MB = 10**6


def test_what_does_not_grow_is_not_blamed(run):
    done = run("""
        import ctypes
        pytestmark = pytest.mark.torchperf

        def test_nested_lists():
            corpus = [[[float(word)] for word in range(400)] for _ in range(600)]
            state = {"log": {"runs": {"kept": []}}}
            for _ in data(40):
                state["log"]["runs"]["kept"].append(torch.ones(150_000))

        def test_a_twin_of_the_leak():
            table, kept = [torch.ones(50_000) for _ in range(30)], []
            for _ in data(30):
                kept.append(torch.ones(50_000))

        def test_a_leak_that_no_variable_leads_to():
            table, addresses = [torch.ones(50_000) for _ in range(30)], []
            for _ in data(30):
                lost = torch.ones(50_000)
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(lost))
    """)
    done.result.assert_outcomes(failed=3)
    assert "['kept']`" in done.message("test_nested_lists", "ram_growth")
    assert "`kept`" in done.message("test_a_twin_of_the_leak", "ram_growth")
    unowned = done.message("test_a_leak_that_no_variable_leads_to", "ram_growth")
    assert "No Python variable was found" in unowned


def workers(levels, steps):
    read = tuple(range(4, steps + 1))
    each = tuple(Series(read, tuple(60 * MB + level(s) for s in read)) for level in levels)
    total = Series(read, tuple(map(sum, zip(*(one.values for one in each), strict=True))))
    return ram_growth(Levels(steps, (0,), {"workers": total}, {}, {}, each_worker=each), None)


@settings(derandomize=True, deadline=None)
@given(st.integers(2, 16), st.integers(20, 100), st.integers(MB, 40 * MB))
def test_workers_that_settle_in_turn_pass_and_one_that_leaks_fails(count, steps, stair):
    settling = [
        lambda step, rank=rank: 10_000 * step + stair * (step > steps * rank / count)
        for rank in range(count)
    ]
    assert workers(settling, steps).verdict == "pass"
    assert workers([*[lambda _: 0] * count, lambda step: MB * step], steps).verdict == "fail"


def test_leaks_are_caught_where_the_allocator_reserves_ahead(run, monkeypatch):
    resident = host.resident
    monkeypatch.setattr(host, "heap_sees_tensors", lambda: False)
    monkeypatch.setattr(host, "resident", lambda: {**resident(), "mapped": 2**40})
    done = run("""
        import mmap
        pytestmark = pytest.mark.torchperf

        def test_tensors_whose_pages_do_not_show():
            kept = [torch.empty(100_000) for _ in data(24)]

        def test_other_memory():
            regions = []
            for _ in data(40):
                regions.append(mmap.mmap(-1, 2**19))
                regions[-1].write(bytes(2**19))

        def fill():
            out = mmap.mmap(-1, 40 * 2**19)
            for _ in data(40):
                out.write(bytes(2**19))
            return out

        def test_filling():
            out = fill()

        @pytest.mark.torchperf(max_ram_growth="16KiB/step")
        def test_filling_under_a_limit():
            out = fill()

        def test_flat():
            for _ in data(24):
                pass
    """)
    assert "`kept`" in done.message("test_tensors_whose_pages_do_not_show", "ram_growth")
    assert "`regions`" in done.message("test_other_memory", "ram_growth")
    done.result.assert_outcomes(failed=2, passed=3)
    assert done.verdicts("test_filling_under_a_limit", "ram_growth") == {"inconclusive"}
    for test in ("test_filling", "test_filling_under_a_limit", "test_flat"):
        assert "this allocator hides" in done.message(test, "ram_growth")


def test_a_list_that_was_already_long_is_blamed_for_what_it_gains(run):
    done = run("""
        KEPT = [torch.ones(4096) for _ in range(3000)]

        def test_it(torchperf):
            garbage = [torch.ones(2**20)]
            garbage.append(garbage)
            del garbage
            rows = torch.ones(20, 8)
            for _ in range(3):
                for _ in torchperf.batches(rows):
                    KEPT.append(torch.ones(2**14))
    """)
    assert "`KEPT`" in done.message("test_it", "ram_growth")
    done.result.assert_outcomes(failed=1)


@pytest.mark.parametrize(("every", "verdict"), [(10, "note"), (1, "fail")])
@pytest.mark.parametrize("earlier", ["mock.MagicMock()", "Earlier()"])
def test_garbage_of_an_earlier_test_takes_no_blame(run, earlier, every, verdict):
    done = run(f"""
        import gc
        from unittest import mock

        class Earlier:
            def __call__(self, tensor):
                self.last = link = Earlier() if hasattr(self, "last") else self
                link.me, link.tensor = link, tensor

        class Node:
            pass

        def test_earlier():
            gc.disable()
            spy = {earlier}
            for _ in range(50):
                spy(torch.ones(512, 1024))

        @pytest.mark.torchperf
        def test_it(request):
            request.addfinalizer(gc.enable)
            for number, _ in enumerate(data(60)):
                if number % {every} == 0:
                    node = Node()
                    node.me, node.tensor = node, torch.ones({every} * 50, 1024)
    """)
    assert done.verdicts("test_it", "ram_growth") == {verdict}
    assert ("`Node`" in done.message("test_it", "ram_growth")) == (verdict == "fail")
