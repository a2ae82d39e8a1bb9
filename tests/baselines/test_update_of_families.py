"""In an update too, what a watched test says of `forward` holds for `forward2`."""

import pytest

from pytest_torchperf._features.baselines.updates import record


@pytest.mark.parametrize(("fixture", "second"), [("", False), ("torchperf", True)])
def test_a_time_that_is_switched_off_is_not_saved(run, monkeypatch, fixture, second):
    timed, entry_of = [], record.entry_of

    def spy(snapshot, **options):
        if snapshot.kind == "forward":
            timed.append(options["timed"])
        return entry_of(snapshot, **options)

    monkeypatch.setattr(record, "entry_of", spy)
    source = f"""
    @pytest.mark.torchperf(max_time={{"forward": None}})
    def test_two({fixture}):
        for model in (net(), nn.Linear(8, 2)):
            {"torchperf.forward(model, " if fixture else "model("}torch.ones(8))
    """
    run(source, "--torchperf-update").result.assert_outcomes(passed=1)
    assert timed == [False, second]
