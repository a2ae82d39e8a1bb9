"""Keeps the table of a large model's modules short enough to review."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from operator import attrgetter

from ..._checks.references.blame import COSTS, REST
from ..._checks.references.counts import tidy
from ..._model.codec import ShapeError
from ..._model.evidence import Cost

MOST_ROWS = 80
#: Modules with less than this share of every count are the first to lose their own row.
_FIRST_SHARE = 1 / 4096
#: What the rows of one file may stand for, so that a slip in a range cannot fill the memory.
#: The largest mixtures of experts have about 100,000 modules.
MOST_NAMES = 250_000
MOST_NAME_CHARACTERS = 100 * MOST_NAMES
#: Tests of one model share its names, which makes each further use of a name cheap.
MOST_USES = 2_500_000

_FIGURES = attrgetter(*COSTS)
_INDEX = re.compile(r"0|[1-9][0-9]{0,4}")
_RANGES = re.compile(r"\{[0-9]{1,5}(-[0-9]{1,5})?(,[0-9]{1,5}(-[0-9]{1,5})?)*\}")


def total(costs: Iterable[Cost]) -> Cost:
    columns = zip(*map(_FIGURES, costs), strict=True)
    return Cost(*map(tidy, map(sum, columns)))


def _ranges(indices: list[int]) -> str:
    if len(indices) == 1:
        return str(indices[0])
    runs = itertools.groupby(enumerate(sorted(indices)), key=lambda pair: pair[1] - pair[0])
    spans = ([index for _, index in run] for _, run in runs)
    return "{" + ",".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans) + "}"


def group(modules: Mapping[str, Cost]) -> dict[str, Cost]:
    """One row for like modules with equal costs, as `blocks.{0-11}.attention`. Loses nothing."""
    rows = {tuple(name.split(".")): cost for name, cost in modules.items()}
    for place in reversed(range(max(map(len, rows), default=0))):
        alike: dict[tuple[tuple[str, ...], tuple[str, ...], Cost], list[int]] = defaultdict(list)
        for parts in list(rows):
            if place < len(parts) and _INDEX.fullmatch(parts[place]):
                alike[parts[:place], parts[place + 1 :], rows.pop(parts)].append(int(parts[place]))
        for (head, tail, cost), indices in alike.items():
            rows[(*head, _ranges(indices), *tail)] = cost
    return {".".join(parts): cost for parts, cost in rows.items()}


def _spans(part: str) -> list[range] | None:
    if not _RANGES.fullmatch(part):
        return None
    ends = ([int(end) for end in span.split("-")] for span in part[1:-1].split(","))
    spans = [range(each[0], each[-1] + 1) for each in ends]
    if not all(spans):
        raise ShapeError(f"the range {part[:60]} runs backwards")
    return spans


def _extent(row: str) -> tuple[int, int]:
    """How many names the row stands for, and the length of the longest."""
    names, length = 1, len(row)
    for part in row.split("."):
        if spans := _spans(part):
            names = min(names * sum(map(len, spans)), MOST_NAMES + 1)
            length -= len(part) - len(str(max(span[-1] for span in spans)))
    return names, length


def check_extent(tables: Iterable[Mapping[str, Cost]]) -> None:
    """Refuses the tables of a file that would expand too far, without expanding any."""
    uses = Counter(row for rows in tables for row in rows if "{" in row)
    extents = {row: _extent(row) for row in uses}
    for most, what, sizes in (
        (MOST_NAMES, "module names", {row: n for row, (n, _) in extents.items()}),
        (MOST_NAME_CHARACTERS, "characters", {row: n * each for row, (n, each) in extents.items()}),
        (MOST_USES, "rows in all", {row: n * uses[row] for row, (n, _) in extents.items()}),
    ):
        if sum(sizes.values()) > most:
            raise ShapeError(
                f"its ranges stand for too many modules: over the limit of {most:,} {what}, "
                f"most of them in {max(sizes, key=sizes.__getitem__)[:80]!r}"
            )


def _names(row: str) -> list[str]:
    choices = (
        [part] if (spans := _spans(part)) is None else list(map(str, itertools.chain(*spans)))
        for part in row.split(".")
    )
    return list(map(".".join, itertools.product(*choices)))


def ungroup(rows: Mapping[str, Cost], known: dict[str, list[str]] | None = None) -> dict[str, Cost]:
    """`known` keeps the names of each row for the other tables of a file."""
    known = {} if known is None else known
    known.update({row: _names(row) for row in rows if row not in known})
    return {name: cost for row, cost in rows.items() for name in known[row]}


def _paths(name: str) -> list[str]:
    return list(itertools.accumulate(name.split("."), "{}.{}".format))


def _shares(modules: Mapping[str, Cost]) -> dict[str, float]:
    """The largest share of any count that each module has, with all that lies under it."""
    under: dict[str, list[Cost]] = defaultdict(list)
    for name, cost in modules.items():
        for path in _paths(name):
            under[path].append(cost)
    whole = total(modules.values())
    sums = {path: total(costs) for path, costs in under.items()}
    return {
        path: max(getattr(cost, metric) / (getattr(whole, metric) or 1) for metric in COSTS)
        for path, cost in sums.items()
    }


def fold(modules: Mapping[str, Cost]) -> dict[str, Cost]:
    """Sums the lightest modules into `parent.*` until the grouped table is short."""
    folded = {name: total([cost]) for name, cost in modules.items()}
    if len(folded) <= MOST_ROWS:
        return folded
    shares, least = _shares(modules), _FIRST_SHARE
    while len(group(folded)) > MOST_ROWS:
        rows: dict[str, list[Cost]] = defaultdict(list)
        for name, cost in modules.items():
            light = next((path for path in _paths(name) if shares[path] < least), None)
            rows[name if light is None else ".".join([*light.split(".")[:-1], REST])].append(cost)
        folded = {row: total(costs) for row, costs in rows.items()}
        least *= 1.5
    return folded
