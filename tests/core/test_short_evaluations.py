"""Evaluations of a few batches, and loaders that read a batch ahead, as Accelerate's do."""

import json

import pytest

SOURCE = """
def ahead(loader):
    batches = iter(loader)
    held = next(batches)
    for following in batches:
        yield held
        held = following
    yield held

@pytest.mark.torchperf(tolerance={{"saved_time": None}})
def test_it():
    model, rows, held_out = net(), data(6), data({batches})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        for x, y in rows:
            step(model, optimizer, x, y)
        with torch.no_grad():
            for x, _ in {loader}(held_out):
                model(x)
                {more}
"""
FLOPS = 2 * 4 * (8 * 32 + 32)
TOO_SHORT = "an evaluation was too short to be counted"


def source(batches, loader="ahead", more=""):
    return SOURCE.format(batches=batches, loader=loader, more=more)


@pytest.mark.parametrize("batches", [2, 3, 4])
def test_the_wait_for_a_second_batch_is_no_step(run, spend, batches):
    done = run(source(batches, more="spend(0.05)"), "--torchperf-update")
    metrics = done.metrics("test_it", "eval")
    assert (metrics["flops"], metrics["time"]) == (FLOPS, pytest.approx(0.05))
    assert not done.findings("test_it", "measured")
    assert "fail" in run(source(batches, more="model(x)")).verdicts("test_it", "flops")


def test_one_batch_that_was_read_ahead_is_not_taken_for_no_work(run):
    done = run(source(1), "--torchperf-update")
    assert not {"ops", "time"} & done.metrics("test_it", "eval").keys()
    assert TOO_SHORT in done.message("test_it", "measured")
    run(source(4)).result.assert_outcomes(passed=1)


def test_one_batch_is_counted_where_its_end_shows(run):
    done = run(source(1, "iter"))
    assert done.metrics("test_it", "eval")["flops"] == FLOPS
    assert not done.findings("test_it", "measured")


def test_one_batch_whose_end_does_not_show_gets_a_note(run):
    done = run(source(1, "(lambda loader: [next(iter(loader))])"))
    assert TOO_SHORT in done.message("test_it", "measured")


def test_one_look_at_a_batch_gets_no_note(run):
    look = "    with torch.no_grad():\n        model(next(iter(SAMPLES))[0])\nSAMPLES = data()"
    done = run(source(9, "iter") + look)
    assert not done.findings("test_it", "measured")


def as_first_release(pytester, change):
    [path] = pytester.path.glob(".torchperf/**/*.json")
    document = json.loads(path.read_text("utf-8"))
    entries = document["tests"]["test_it"]
    for [entry] in entries.values():
        del entry["environment"]["revision"]
    change(entries["eval"][0])
    path.write_text(json.dumps(document), "utf-8")


@pytest.mark.parametrize("batches", [1, 2])
def test_the_counts_of_an_empty_step_in_an_old_baseline_gate_nothing(run, pytester, batches):
    run(source(2), "--torchperf-update")
    as_first_release(pytester, lambda entry: entry.update(counts={"ops": 0, "flops": 0}))
    run(source(batches), "--torchperf-strict").result.assert_outcomes(passed=1)


@pytest.mark.parametrize(("loader", "outcome"), [("ahead", "passed"), ("iter", "failed")])
def test_nor_does_a_time_that_held_empty_steps(run, pytester, spend, loader, outcome):
    text = source(12, loader, "spend(0.05)").replace('"saved_time": None', "")
    run(text, "--torchperf-update")
    old = {"time": 2e-5, "fastest": 1e-5, "yardstick": 3e-5}
    as_first_release(pytester, lambda entry: entry["times"][0].update(old))
    assert run(text, "--torchperf-strict").outcome("test_it") == outcome


def test_a_loader_made_for_every_step_leaves_nothing_behind(run):
    run("""
        import gc

        def kept():
            return sum(type(each).__name__ in ("Recorder", "Source") for each in gc.get_objects())

        @pytest.mark.torchperf
        def test_it():
            model, before = net(), kept()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for _ in range(60):
                for x, y in data(1):
                    step(model, optimizer, x, y)
            assert kept() - before < 10
    """).result.assert_outcomes(passed=1)


@pytest.mark.parametrize("batches", [2, 3, 4])
def test_a_comparison_counts_the_same_steps_as_a_recording(run, batches):
    text = source(batches).replace("for x, y in rows", "for x, y in ()")
    recorded = run(text, "--torchperf-update").metrics("test_it", "eval")
    compared = run(text, "--torchperf-strict")
    compared.result.assert_outcomes(passed=1)
    assert compared.metrics("test_it", "eval").keys() >= recorded.keys() - {"startup"}


def test_a_validation_at_every_step_is_given_as_the_reason_for_no_counts(run):
    each_epoch = source(3, "iter")
    head, evaluation = each_epoch.split("        with torch.no_grad():\n")
    indented = "".join(f"    {line}\n" for line in evaluation.splitlines())
    run(each_epoch, "--torchperf-update")
    done = run(f"{head}            with torch.no_grad():\n{indented}")
    found = done.measurement("test_it", "train")["findings"]
    [gap] = [each["message"] for each in found if each["verdict"] == "not_comparable"]
    assert "every step now holds other work, such as a validation pass" in gap
