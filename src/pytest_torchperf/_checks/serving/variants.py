"""`speedup` against its limit, and what accounts for the difference between two variants."""

from __future__ import annotations

from ..._model.observation import Observation
from ..._model.results import Finding
from ..._model.units import plural, seconds, show, size
from ..._model.variants import Compared, differences
from ..case import Case, Explanation
from .speedup import LEAST_ROUNDS

_SHOWN, _NOTABLE_WAIT = 3, 0.1


def _line(compared: Compared, metric: str, title: str) -> list[str]:
    rows = [each for each in differences(compared) if each[0] == metric][:_SHOWN]
    named = compared.candidate.work.named
    parts = [f"{named(name)} {show(metric, a)} -> {show(metric, b)}" for _, _, name, a, b in rows]
    return [f"{title}: {', '.join(parts)}"] if parts else []


def explain_speedup(seen: Observation) -> Explanation:
    if (compared := seen.compared) is None:
        return Explanation()
    old, new = compared.reference, compared.candidate
    times = f"The reference takes {seconds(old.time_s)}, the candidate {seconds(new.time_s)}"
    # Their own `time` still holds the waits, so a reader would see two figures for each.
    waited = old.timing and old.timing.stalled_s > _NOTABLE_WAIT * old.time_s
    causes = [times + (", without waits for a processor." if waited and not compared.busy else ".")]
    by_module = _line(compared, "time", "Time by module")
    if not (by_module or compared.busy) and len(new.seconds) > 1:
        largest = sorted(new.seconds.items(), key=lambda part: -part[1])[:_SHOWN]
        parts = ", ".join(f"{new.work.named(name)} {seconds(own_s)}" for name, own_s in largest)
        by_module = [f"The candidate spends most in {parts}"]
    by_operator = _line(compared, "ops", "Calls by operator")
    by_operator = by_operator or _line(compared, "flops", "FLOPs by operator")
    return Explanation([*causes, *by_module, *by_operator])


def explain_memory_ratio(seen: Observation) -> Explanation:
    if (compared := seen.compared) is None:
        return Explanation()
    causes = []
    for role, held in (("reference", compared.reference), ("candidate", compared.candidate)):
        kinds = ", ".join(f"{kind} {size(part)}" for kind, part in held.memory.items())
        causes.append(f"The {role} holds {size(sum(held.memory.values()))} at its peak: {kinds}.")
    return Explanation([*causes, *_line(compared, "model_memory", "Weights by module")])


def _doubt(case: Case, compared: Compared, bound: float) -> str | None:
    timings = (compared.reference.timing, compared.candidate.timing)
    if shared := [d.what for each in timings if each for d in each.disturbances if d.shared]:
        return f"It could be because {shared[0]}."
    if compared.interval is None:
        return f"An interval needs {LEAST_ROUNDS} steady rounds, so allow more calls."
    if compared.interval[1] < bound:
        return None
    if compared.busy:
        return "Its threads waited for a processor. On a shared machine, compare on one thread."
    return "The limit lies inside the interval. Leave it more room."


def judge_speedup(case: Case) -> list[Finding]:
    """With no limit it is a note, since a comparison is made to be read."""
    if (compared := case.seen.compared) is None:
        return []
    interval, rounds = compared.interval, plural(compared.rounds, "round")
    span = " to ".join(show("speedup", end) for end in interval or ())
    spread = f" ({span}, from {rounds})" if interval else f" (from {rounds})"
    if case.limit is None:
        return case.say("note", spread)
    bound = case.limit.value
    shown = f"{show('speedup', bound)} ({case.limit.source})"
    if interval and interval[0] >= bound:
        return case.say("pass", f"{spread} is at least {shown}", limit=bound)
    if doubt := _doubt(case, compared, bound):
        return case.say("inconclusive", f"{spread} may be under {shown}", doubt, limit=bound)
    return case.say("fail", f"{spread} is under {shown}", limit=bound)
