"""Made-up measurements, one for each kind of plot."""

from dataclasses import replace

from made_up import measured, over, result, within

from pytest_torchperf._model.details import (
    Change,
    Details,
    Interval,
    LineTime,
    SizeResult,
    Standing,
    Variants,
)
from pytest_torchperf._model.footprint import Footprint
from pytest_torchperf._model.serving import histogram
from pytest_torchperf._model.traces import Trace

MIB = 2**20


def slowed(word="main"):
    """Its own run took 443 us; the pairs read 459 us at the ref, and 12% more now."""
    details = Details(
        calls=[(n, 443e-6) for n in range(1, 30)],
        intervals=[Interval("time", 0.12, 0.10, 0.14, 4)],
        against=Standing(word, "abc1234", "compared"),
        changes=[Change("time", "module", word, 1e-4, 1.5e-4)],
        profile=[
            LineTime("forward", "net.py:9", f"x = {word}(x)", 0, 55e-6),
            LineTime("forward", "net.py:8", "x = self.body(x)", 459e-6, 459e-6),
        ],
        traces=[
            Trace("a", operators={"aten::mm": 4e-4, word: 1e-4}, ref=word),
            Trace("b", operators={"aten::mm": 4e-4, word: 1e-4, "aten::sort": 5e-5}),
        ],
    )
    found = replace(over("time", 459e-6 * 1.12, 473e-6), before=459e-6)
    return measured("forward", found, details=details, time=443e-6)


def stalling(limit=0.003):
    times = [0.03 if n % 8 == 0 else 0.001 for n in range(1, 121)]
    details = Details(calls=list(enumerate(times, 1)), distribution=histogram(times))
    tail = (over if limit < 0.03 else within)("p95", 0.03, limit)
    findings = (within("time", 0.001, 0.002), tail)
    return measured("forward", *findings, details=details, time=0.001, p95=0.03)


def decoding():
    details = Details(tokens=[(n, n / 1000) for n in range(2, 21)])
    return measured("decode", over("time", 0.011, 0.005), details=details, time=0.011)


def variants(word="blocks.*.mlp"):
    """The reference's own time holds waits, which the rounds of the speedup leave out."""
    details = Details(
        variants=Variants("int8.reference", "int8.candidate", 24, (1.9, 2.1), (0.004, 0.002)),
        changes=[Change("time", "module", word, 0.003, 0.001)],
    )
    return [
        measured("int8.reference", kind="reference", time=0.009, total_memory=8 * MIB),
        measured("int8.candidate", kind="candidate", time=0.002, total_memory=10 * MIB),
        measured("int8.compare", over("speedup", 2, 3), kind="compare", details=details, speedup=2),
    ]


def training(dry_run=None, word="head"):
    series = {"weights": (2, 2, 2, 2), "gradients": (0, 0, 1, 2), "activations": (0, 3, 5, 0)}
    footprint = Footprint(
        {kind: levels[2] * MIB for kind, levels in series.items()},
        stage="backward",
        module=word,
        operator="mm",
        series={kind: tuple(n * MIB for n in levels) for kind, levels in series.items()},
    )
    details, found = (
        Details(footprint=footprint, dry_run=dry_run),
        over("total_memory", 8 * MIB, 6 * MIB),
    )
    return measured("train", found, details=details, total_memory=8 * MIB)


def too_large():
    """What ran keeps the limit, and the predicted size breaks it."""
    sizes = [SizeResult((n,), {"total_memory": n * MIB}, predicted=n > 8) for n in (4, 8, 4096)]
    details = replace(training().details, sizes=sizes)
    found = over("total_memory", 4096 * MIB, 16 * MIB)
    return measured("sweep", found, details=details, total_memory=8 * MIB)


def swept(*sizes, failed=()):
    rows = [
        SizeResult(size, {}, "shape error") if size in failed else SizeResult(size, {"time": n})
        for n, size in enumerate(sizes, 1)
    ]
    return measured("sweep", details=Details(sizes=rows))


def every(word="main"):
    each = [slowed(word), stalling(), decoding(), training("cuda", word), too_large()]
    return result("test_plots", *each, *variants(word), outcome="failed")
