"""Work that a watched test is spared, told by counts."""

from pytest_torchperf._probes.growth import levels
from pytest_torchperf._probes.system import host


def test_pytest_does_not_rewrite_the_plugin(pytester):
    pytester.makepyfile("""
        def test_it():
            from pytest_torchperf._session import gate
            assert type(gate.__loader__).__name__ == "SourceFileLoader"
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_a_heap_that_stands_still_is_read_less_than_one_that_rises(run, monkeypatch):
    monkeypatch.setattr(levels, "_TIME_SHARE", 1e-15)  # the clock calls for no reading

    def readings(gain):
        taken = []
        monkeypatch.setattr(host, "heap", lambda: taken.append(0) or {"heap": gain * len(taken)})
        run("""
            @pytest.mark.torchperf
            def test_it():
                for _ in data(100):
                    pass
        """)
        return len(taken)

    assert readings(0) < 0.7 * readings(2**20)
