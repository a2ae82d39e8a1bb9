"""The judge, on observations that are made up. Nothing here is measured."""

import copy
from dataclasses import replace

import pytest

from pytest_torchperf._checks.judge import judge
from pytest_torchperf._model.evidence import (
    Compiling,
    Cost,
    CudaSetup,
    DenormalCount,
    Disturbance,
    Environment,
    Loaded,
    Recompiled,
    Timing,
    Waiting,
    Work,
)
from pytest_torchperf._model.growth import (
    Followed,
    Holder,
    Levels,
    Owner,
    Scene,
    Series,
    StepTraits,
)
from pytest_torchperf._model.metrics import GROWING, METRICS
from pytest_torchperf._model.observation import Observation
from pytest_torchperf._model.settings import Settings, read_layer
from pytest_torchperf._model.sweeps import Fault, Size, SizeOutcome, Sweep

MIB = 2**20
HERE = Environment("2.0", "3.11", "Linux", "x86_64", "a processor", cores=4, backends=())
TINY = (DenormalCount("activations", 0.5, (("exp", 1, 2),)),)


def seen(metrics=(), kind="forward", **evidence):
    return Observation(name=kind, kind=kind, environment=HERE, metrics=dict(metrics), **evidence)


def limits(**arguments):
    return Settings((read_layer(arguments, "on the test"),))


def findings(observation, metric, *, crowded=False, **arguments):
    """Every case also shows that judging raises nothing, repeats itself and changes nothing."""
    given = [observation], limits(**arguments)
    before = copy.deepcopy(given)
    [judged] = judge(*given, crowded=crowded)
    assert [judged] == judge(*given, crowded=crowded)
    assert given == before
    assert [each.message for each in judged.findings if each.metric == "internal_error"] == []
    return [each for each in judged.findings if each.metric == metric]


def verdicts(observation, metric, **arguments):
    return [each.verdict for each in findings(observation, metric, **arguments)]


def timing(seconds, **circumstances):
    quiet = Timing(20, seconds, seconds, cpu_s=seconds, stalled_s=0, page_faults=0, threads=1)
    return replace(quiet, **circumstances)


PLAIN = sorted(
    {name for name, row in METRICS.items() if not row.more_is_better}
    - {"denormals", "failed_sizes", "p95", *GROWING}
)


@pytest.mark.parametrize("metric", PLAIN)
def test_a_limit_may_be_reached_but_not_passed(metric):
    bound, written = (0.5, "50%") if METRICS[metric].unit == "share" else (2, 2)
    limit = {f"max_{metric}": written}
    for value, verdict in ((bound, "pass"), (bound * 1.5, "fail")):
        [found] = findings(seen({metric: value}, denormals=TINY), metric, **limit)
        assert (found.verdict, found.value, found.limit) == (verdict, value, bound)
        assert f"max_{metric}={written} on the test" in found.headline
    assert verdicts(seen(), metric, **limit) == []
    assert verdicts(seen({metric: 1000}), metric, **{f"max_{metric}": None}) == []


@pytest.mark.parametrize("metric", ["time", "compile_time", "flops", "allocated", "peak_memory"])
def test_some_figures_are_not_judged_without_a_limit(metric):
    assert verdicts(seen({metric: 1e12}), metric) == []


@pytest.mark.parametrize(
    ("metric", "metrics", "evidence", "expected"),
    [
        ("startup", {"startup": 60}, {}, ["pass"]),
        ("startup", {"startup": 61}, {}, ["fail"]),
        ("startup", {"startup": 61}, {"early": timing(61, stalled_s=2)}, ["inconclusive"]),
        ("warmup", {"warmup": 1, "time": 0.01}, {}, ["pass"]),
        ("warmup", {"warmup": 1.1, "time": 0.01}, {}, ["fail"]),
        ("warmup", {"warmup": 5, "time": 0.5}, {}, ["pass"]),
        ("warmup", {"warmup": 5.1, "time": 0.5}, {}, ["fail"]),
        ("warmup", {"warmup": 3, "time": 0.01}, {"loading_s": 2}, ["note"]),
        ("warmup", {"warmup": 3, "time": 0.01}, {"loading_s": 1.9}, ["fail"]),
        ("data_wait", {"data_wait": 0.6, "time": 0.01}, {}, ["note"]),
        ("data_wait", {"data_wait": 0.5, "time": 0.01}, {}, []),
        ("data_wait", {"data_wait": 0.9, "time": 0.001}, {}, []),
    ],
)
def test_default_rules_of_clocks(metric, metrics, evidence, expected):
    assert verdicts(seen(metrics, **evidence), metric) == expected


@pytest.mark.parametrize(
    ("circumstances", "crowded", "verdict"),
    [
        ({"stalled_s": 0.5, "cpu_s": 1.0}, False, "fail"),
        ({"stalled_s": 0.5, "cpu_s": 1.0}, True, "inconclusive"),
        ({"stalled_s": 0.4, "cpu_s": 1.0}, True, "fail"),
        ({"stalled_s": 0.5, "cpu_s": 1.1}, True, "fail"),
        ({"tracer": "coverage", "tracer_s": 0.5}, False, "inconclusive"),
        ({"tracer": "coverage", "tracer_s": 0.4}, False, "fail"),
        ({"inspected": True, "inspection_s": 0.5}, False, "inconclusive"),
        ({"disturbances": (Disturbance("throttling", 1.5),)}, False, "inconclusive"),
        ({"disturbances": (Disturbance("throttling", 1.4),)}, False, "fail"),
    ],
)
def test_a_time_is_excused_only_by_what_explains_all_of_it(circumstances, crowded, verdict):
    slow = seen({"time": 1.5}, timing=timing(1.5, **circumstances))
    assert verdicts(slow, "time", crowded=crowded, max_time="1s") == [verdict]


def test_compiling_is_judged_by_the_circumstances_of_the_early_steps():
    early = timing(2, tracer="coverage", tracer_s=1)
    slow = seen({"compile_time": 2}, timing=timing(0.1), early=early)
    assert verdicts(slow, "compile_time", max_compile_time="1s") == ["inconclusive"]


@pytest.mark.parametrize(
    ("ratio", "least", "verdict"),
    [(1.25, 1.1, "pass"), (2, 1.25, "inconclusive"), (2, 1.3, "fail")],
)
def test_a_slowdown_fails_only_if_its_whole_spread_does(ratio, least, verdict):
    slowed = seen({"denormal_slowdown": ratio}, least_slowdown=least, denormals=TINY)
    assert verdicts(slowed, "denormal_slowdown") == [verdict]


@pytest.mark.parametrize(
    ("failures", "hit_limit", "verdict"),
    [(2, False, "pass"), (3, False, "fail"), (1, True, "fail")],
)
def test_recompiles_fail_by_one_guard_or_by_torchs_limit(failures, hit_limit, verdict):
    again = Recompiled("`f`", "a.py:1", 5, "n == 3", failures, hit_limit)
    compiled = seen({"recompiles": 5}, compiling=Compiling((), (again,)))
    assert verdicts(compiled, "recompiles") == [verdict]
    assert verdicts(compiled, "recompiles", max_recompiles=5) == ["pass"]


@pytest.mark.parametrize("metric", ["peak_memory", "allocated"])
def test_meta_tensors_leave_a_limit_on_memory_untried(metric):
    unreal = seen({metric: 0}, work=Work(meta_bytes=2 * MIB))
    assert verdicts(unreal, metric, **{f"max_{metric}": MIB}) == ["inconclusive"]


@pytest.mark.parametrize(
    ("group", "share", "harmless", "limit", "verdict"),
    [
        ("weights", 0.01, None, {}, "pass"),
        ("weights", 0.02, None, {}, "fail"),
        ("weights", 0.5, "on a GPU", {}, "note"),
        ("activations", 0.5, None, {}, "note"),
        ("optimizer state", 0.5, None, {}, "note"),
        ("activations", 0.5, None, {"max_denormals": "49%"}, "fail"),
        ("weights", 0.5, None, {"max_denormals": "50%"}, "pass"),
    ],
)
def test_denormals(group, share, harmless, limit, verdict):
    count = DenormalCount(group, share, (("layer", int(100 * share), 100),), harmless)
    [found] = findings(seen({"denormals": share}, denormals=(count,)), "denormals", **limit)
    assert (found.verdict, found.value) == (verdict, share)


def size(extent, **how):
    if not how:
        metrics = {"peak_memory": extent * MIB}
        how = {"metrics": metrics, "peaks": {"cpu": extent * MIB}, "seen": seen(metrics)}
    return SizeOutcome(Size((extent,), extent), **how)


def swept(*outcomes, **more):
    return seen(kind="sweep", sweep=Sweep(outcomes, **more))


def test_failed_sizes():
    broken = swept(size(1), size(7, fault=Fault("shape error", "odd", place="a.py:3")))
    [found] = findings(broken, "failed_sizes")
    assert (found.verdict, found.value, found.places) == ("fail", 1, ("a.py:3",))
    assert verdicts(broken, "failed_sizes", max_failed_sizes=1) == ["pass"]
    assert verdicts(swept(size(1), size(2)), "failed_sizes") == ["pass"]
    assert verdicts(swept(size(1, doubt="it is unknown")), "failed_sizes") == ["inconclusive"]


def test_a_sweeps_peak_is_its_highest_and_passes_only_if_every_size_is_known():
    [found] = findings(swept(size(4), size(1)), "peak_memory", max_peak_memory=3 * MIB)
    assert (found.verdict, found.value) == ("fail", 4 * MIB)
    assert verdicts(swept(size(3)), "peak_memory", max_peak_memory=3 * MIB) == ["pass"]
    unsure = swept(size(1), size(2, doubt="it is unknown"))
    assert verdicts(unsure, "peak_memory", max_peak_memory=3 * MIB) == ["inconclusive"]


@pytest.mark.parametrize(("free", "verdict"), [(8 * MIB, "pass"), (7 * MIB, "note")])
def test_a_prediction_that_does_not_fit_this_machine_is_only_noted(free, verdict):
    predicted = replace(size(8), predicted=True, seen=None)
    assert verdicts(swept(predicted, rooms={"cpu": free}), "peak_memory") == [verdict]


def test_two_sizes_give_no_exponent():
    few = swept(size(1), size(2))
    assert verdicts(few, "memory_exponent", max_memory_exponent=1) == ["inconclusive"]
    assert verdicts(few, "memory_exponent") == []


def series(level, steps=40):
    numbers = tuple(range(1, steps + 1))
    return Series(numbers, tuple(map(level, numbers)))


def levels(rate=MIB, steps=40, **changes):
    """Four passes, over which the heap gains `rate` bytes a step."""
    heap = series(lambda step: step * rate, steps)
    passes = tuple(range(0, steps, steps // 4))
    return replace(Levels(steps, passes, {"heap": heap}, {}, {}), **changes)


def grown(readings, metric="ram_growth", **found):
    followed = Followed(readings, {metric: Scene(readings, **found)})
    return seen(kind="train", **{"across_loops" if readings.across else "followed": followed})


def test_a_leak_fails_the_loop_that_makes_it_and_not_one_that_runs_in_between():
    owner = Owner("kept", "test_model.py", "tensors", items=40, size=40 * MIB)
    between = levels(host={"heap": series(lambda step: (step - 1) // 10 * 10 * MIB)})
    train = replace(grown(levels(), owner=owner), metrics={"ram_growth": MIB})
    other = replace(grown(between, owner=owner), name="eval", metrics={"ram_growth": 1.05 * MIB})
    judged = judge([other, train], limits())
    told = [(j.seen.name, f.verdict) for j in judged for f in j.findings if f.metric in GROWING]
    assert [each for each in told if each[1] != "pass"] == [("eval", "note"), ("train", "fail")]


@pytest.mark.parametrize(
    ("readings", "limit", "verdict"),
    [
        (levels(16 * 1024), {}, "pass"),
        (levels(17 * 1024), {}, "fail"),
        (levels(steps=16), {}, "inconclusive"),
        (levels(steps=16), {"max_ram_growth": MIB - 1}, "fail"),
        (levels(), {"max_ram_growth": MIB}, "pass"),
        (levels(passes=(0,), final={"heap": 40 * MIB}), {}, "fail"),
        (levels(passes=(0,), final={"heap": 0}), {}, "note"),
        (levels(0, graph_steps=20), {}, "fail"),
        (levels(recorder_bytes=40 * MIB), {}, "note"),
    ],
)
def test_growth_of_the_heap(readings, limit, verdict):
    assert verdicts(grown(readings), "ram_growth", **limit) == [verdict]


@pytest.mark.parametrize(
    ("metric", "rising", "rate"),
    [
        ("device_growth", {"devices": {"cuda:0": series(lambda step: step * MIB)}}, MIB),
        ("handle_growth", {"handles": {"hooks": series(lambda step: step)}}, 1),
    ],
)
def test_growth_of_devices_and_handles(metric, rising, rate):
    leaking = grown(levels(0, **rising), metric)
    [found] = findings(leaking, metric)
    assert (found.verdict, found.value) == ("fail", rate)
    assert verdicts(leaking, "ram_growth") == ["pass"]


def owner(items=40, **changes):
    return Owner("kept", "a.py:3", "tensors", items, 40 * MIB, **changes)


ACROSS = levels(across=True)
GRAPH = levels(0, across=True, passes=tuple(range(0, 40, 2)), graph_steps=20)
HELD = levels(passes=(0,), final={"heap": 40 * MIB})
TWO_PASSES = levels(passes=(0, 20), host={"heap": series(lambda n: (n + 8 * (n > 20)) * MIB)})
RESERVED = levels(host={"resident": series(lambda n: n * MIB), "mapped": series(lambda n: 0)})
CONVOLVING = StepTraits(frozenset({"convolution"}), frozenset({"cpu"}), shapes_vary=True)
GARBAGE = {"garbage_bytes": 10 * MIB}

#: The reason that is given, the readings, what was found, and the change that makes it a leak.
EXCUSES = {
    "a finished loop's graph": ("no variable was found", GRAPH, {}, {"graph": owner()}),
    "nothing collects": ("no variable was found", ACROSS, {}, {"owner": owner()}),
    "models": ("the loops' models", ACROSS, {"owner": owner(of_models=True)}, {"owner": owner()}),
    "a few results": ("keeps a few results", ACROSS, {"owner": owner(5)}, {"owner": owner(6)}),
    "two passes": ("two passes cannot", TWO_PASSES, {"owner": owner(20)}, {"owner": owner(21)}),
    "longer inputs": (
        "the inputs grow",
        levels(),
        {"traits": StepTraits(working_set=21 * MIB)},
        {"traits": StepTraits(working_set=20 * MIB)},
    ),
    "one late tensor": (
        "one tensor is as large",
        HELD,
        {"owner": owner(0)},
        {"traits": StepTraits(frozenset({"cat"}))},
    ),
    "kernels on the host": (
        "oneDNN caches",
        levels(),
        {"traits": CONVOLVING},
        {"traits": replace(CONVOLVING, shapes_vary=False)},
    ),
    "plans for a card": (
        "cuDNN and cuFFT",
        levels(),
        {"traits": replace(CONVOLVING, devices=frozenset({"cuda"}))},
        {"owner": owner()},
    ),
    "a reserve": ("is being filled", RESERVED, {}, {"owner": owner()}),
    "a finished object": (
        "given back by the garbage collector",
        levels(),
        {**GARBAGE, "garbage": Holder("Trainer", 1)},
        {"garbage": Holder("Batch", 10)},
    ),
    "fragmentation": ("the memory is free", levels(), {"trimmed": 6 * MIB}, {"trimmed": 5 * MIB}),
    "a bound": (
        "it stops at 100 items",
        levels(),
        {"owner": owner(capacity=100), "free": 101 * MIB},
        {"free": 100 * MIB},
    ),
    "the owner's own": ("a log", levels(), {"owner": owner(excuse="a log")}, {"owner": owner()}),
}


@pytest.mark.parametrize(("reason", "readings", "scene", "change"), EXCUSES.values(), ids=EXCUSES)
def test_each_excuse_holds_and_has_an_edge(reason, readings, scene, change):
    [found] = findings(grown(readings, **scene), "ram_growth")
    assert found.verdict == "note"
    assert reason in found.headline
    assert verdicts(grown(readings, **scene | change), "ram_growth") == ["fail"]


def test_no_excuse_lifts_the_users_limit_unless_the_reading_is_in_doubt():
    bounded = grown(levels(), owner=owner(capacity=100))
    assert verdicts(bounded, "ram_growth", max_ram_growth=1024) == ["fail"]
    assert verdicts(grown(RESERVED), "ram_growth", max_ram_growth=1024) == ["inconclusive"]


ON_HOST = Work(devices=("cpu",), grad_mode="grad")
ON_CARD = Work(operators={"convolution": Cost()}, devices=("cuda:0",), inputs=("[1]", "[2]"))
TUNING = CudaSetup((), "2.0", (), {}, "cache", cudnn_enabled=True, cudnn_benchmark=True)

#: The metric, part of the note, an observation that earns it, and the change that silences it.
ADVICE = {
    "unreadable": ("device_growth", "mps keeps no", seen(unreadable=("mps",)), {"kind": "load"}),
    "uncounted": (
        "flops",
        "no formula for svd",
        seen(work=Work(uncounted=("svd",))),
        {"work": Work()},
    ),
    "restarted workers": (
        "data_wait",
        "persistent_workers=True",
        seen({"time": 0.1}, waiting=Waiting(10, True, (0.2,))),
        {"waiting": Waiting(20, True, (0.2,))},
    ),
    "threads": (
        "time",
        "set_num_threads(4)",
        seen(work=ON_HOST, timing=timing(0.01, threads=5)),
        {"timing": timing(0.01, threads=4)},
    ),
    "unused graph": (
        "peak_memory",
        "backward never runs",
        seen({"peak_memory": 2 * MIB}, work=ON_HOST, recorded_graph=True),
        {"ran_backward": True},
    ),
    "cuDNN's search": (
        "time",
        "cudnn.benchmark = False",
        seen(work=ON_CARD, cuda=TUNING),
        {"work": replace(ON_CARD, inputs=("[1]",))},
    ),
    "overwritten weights": (
        "time",
        "500 ms went on random initialization",
        seen({"time": 1}, "construct", initializing_s=0.5, overwritten=True),
        {"metrics": {"time": 2}},
    ),
    "renamed": ("copy_time", "loaded bare", seen(loaded=Loaded("bare")), {"loaded": None}),
    "nothing loaded": (
        "copy_time",
        "`net.bias`",
        seen(loaded=Loaded(own_name="bias", saved_name="net.bias")),
        {"loaded": None},
    ),
    "dragged storage": (
        "checkpoint_size",
        "`head` is a view",
        seen({"checkpoint_size": 9 * MIB}, unused_bytes=2 * MIB, views=((2 * MIB, "head"),)),
        {"metrics": {"checkpoint_size": 20 * MIB}},
    ),
}


@pytest.mark.parametrize(("metric", "text", "observation", "change"), ADVICE.values(), ids=ADVICE)
def test_each_piece_of_advice_is_a_note_that_can_be_silenced(metric, text, observation, change):
    [found] = findings(observation, metric)
    assert (found.verdict, found.value) == ("note", observation.metrics.get(metric))
    assert text in found.message
    assert verdicts(replace(observation, **change), metric) == []
    assert verdicts(observation, metric, **{f"max_{metric}": None}) == []


@pytest.mark.parametrize(("strict", "verdict"), [(False, "inconclusive"), (True, "fail")])
def test_an_error_met_while_measuring_is_told_once(strict, verdict):
    errors = {"timing": "RuntimeError: out of order"}
    first, second = judge([seen(), seen(kind="load")], limits(), errors, strict=strict)
    assert [(each.metric, each.verdict) for each in first.findings] == [("internal_error", verdict)]
    assert (second.findings, len(errors)) == ((), 1)


def test_a_rule_that_raises_costs_only_its_own_metric():
    errors = {}
    [judged] = judge([seen({"ops": "many", "flops": 3})], limits(max_ops=2, max_flops=2), errors)
    told = {each.metric: each.verdict for each in judged.findings}
    assert (told, errors) == ({"flops": "fail", "internal_error": "inconclusive"}, {})
