"""What a generation's course shows: tokens that cannot be told apart, or that cost ever more."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._model.observation import Observation
from ..._model.results import Finding, finding
from ..._model.units import count, percent, size
from ..case import Explanation

_HOW_TO_MARK = (
    "To mark the tokens, call the model as model(x) once for each, "
    "or pass a function that yields them."
)
#: So many rises in a row are no accident. Later ones may stop at a window's length.
_RISES = 3
#: Copying is worth a note from this share of what a token allocates.
_COPIED_SHARE = 0.5


def _rises(costs: Sequence[float]) -> bool:
    # The first may hold work that is done once, such as allocating.
    steps = list(itertools.pairwise(costs[1 : _RISES + 2]))
    return len(steps) > 1 and all(later > earlier for earlier, later in steps)


def cache_fault(seen: Observation) -> tuple[str, Explanation] | None:
    """The metric that rises from token to token for want of a proper cache, and the words."""
    costs = seen.generated.costs if seen.generated else ()
    if _rises([each.dense_flops for each in costs]):
        text = "Each token costs more than the last, as if there were no KV cache"
        span = f"from {count(costs[0].flops)} to {count(costs[-1].flops)} FLOPs"
        cure = "Fix: keep the cache between tokens (use_cache=True), and feed only the new token."
        return "flops", Explanation([f"{text}: {span}."], cure)
    joined, allocated = sum(each.joined for each in costs), sum(each.allocated for each in costs)
    if _rises([each.joined for each in costs]) and joined > _COPIED_SHARE * allocated:
        text = "Each token costs more than the last, because the cache is copied by `cat`"
        span = f"from {size(costs[0].joined)} to {size(costs[-1].joined)}"
        share = f"{percent(joined / allocated)} of what is allocated"
        cure = 'Fix: allocate the cache once (cache_implementation="static"), and write into it.'
        return "allocated", Explanation([f"{text}: {span}, {share}."], cure)
    return None


def with_cache_fault(why: Explanation, seen: Observation, metric: str) -> Explanation:
    """It leads the causes of the count that it raises, and of the times."""
    raised, cache = cache_fault(seen) or (None, None)
    if cache is None or metric not in (raised, "time", "p95", "throughput"):
        return why
    return replace(why, causes=[*cache.causes, *why.causes], cure=cache.cure)


def cache_lines(seen: Observation) -> list[str]:
    return fault[1].lines if (fault := cache_fault(seen)) else []


def token_notes(seen: Observation) -> Iterator[Finding]:
    if (course := seen.generated) is None:
        return
    if not course.repeats:
        text = f"the first generation made {count(course.tokens)} tokens, but its repeats did not"
        cause = "So `prefill` is of calls that generated nothing. A cache may have answered them."
        cure = "Fix: reset what the call keeps with using(setup=...), or use using(calls=1)."
        yield finding("time", "inconclusive", text, cause, cure=cure)
    elif seen.kind == "decode":
        if fault := cache_fault(seen):
            metric, why = fault
            yield why.on(finding(metric, "note", f"{metric} rises along the generation"))
    elif not course.tokens:
        text = "no repeated model call or item was seen, so `prefill` is the whole call"
        yield finding("time", "inconclusive", f"{text} and `decode` is absent", cure=_HOW_TO_MARK)
    else:
        text = "`decode` is absent, because the generation made only one token"
        cause = "It gave one item." if course.by_items else "No repeated model call was seen."
        cure = "Ask for more tokens." if course.by_items else f"Ask for more. {_HOW_TO_MARK}"
        yield finding("time", "note", text, cause, cure=cure)
