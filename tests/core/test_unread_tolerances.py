"""A key of `tolerance` that has no effect is named once, and fails nothing."""

import pytest

from pytest_torchperf._model.results import SAVED_TIME, finding


def warnings_of(result):
    return [line for line in result.outlines if line.startswith("torchperf: warning")]


@pytest.mark.parametrize("options", [(), ("-n1",)])
def test_keys_that_nothing_compares_are_named_with_their_cure(pytester, options):
    if options:
        pytest.importorskip("xdist")
    pytester.makeini("[pytest]\ntorchperf_tolerance =\n peak_ram=5%\n startup=1s")
    pytester.makepyfile(
        test_it="""
        import pytest

        @pytest.mark.torchperf(tolerance={"time": "1%", "warmup": "1s", "flops": "1%"})
        def test_a(): pass

        @pytest.mark.torchperf(tolerance={"ram_growth": None, "startup": "1s", "saved_time": "9%"})
        def test_b(): pass

        def test_unmeasured(): pass
        """
    )
    result = pytester.runpytest("-W", "error", "-p", "no:asyncio", *options)
    result.assert_outcomes(passed=3)
    peak, growth, startup = warnings_of(result)
    assert peak.endswith("Limit it with max_peak_ram (test_it.py::test_a and 1 more)")
    assert growth.endswith("Write max_ram_growth=None (test_it.py::test_b)")
    assert startup.endswith("`startup` has no effect without isolate=True (test_it.py::test_b)")


def test_time_is_doubted_only_when_a_saved_time_fails(pytester):
    class SlowerThanSaved:
        @pytest.hookimpl(tryfirst=True, optionalhook=True)
        def pytest_torchperf_reference(self):
            return self

        def counts_one_offs(self):
            return False

        def stored(self, name):
            return []

        def compare(self, judged, strict):
            return [judged[0].adding(finding("time", "fail", "slower", code=SAVED_TIME))]

    pytester.makepyfile(
        test_it="""
        import pytest
        pytestmark = pytest.mark.torchperf(tolerance={"time": "300%"})

        def test_mistaken(): pass

        @pytest.mark.torchperf(tolerance={"saved_time": "10%"})
        def test_knows(): pass

        @pytest.mark.torchperf(max_time="1s")
        def test_limited(): pass
        """
    )
    (line,) = warnings_of(pytester.runpytest(plugins=[SlowerThanSaved()]))
    assert line.endswith("write `saved_time` (test_it.py::test_mistaken)")
