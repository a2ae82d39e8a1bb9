"""What a checkpoint's bytes are made of, in a table short enough to store."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ..._model.units import size

#: The sum of the parts that have no row of their own.
_REST = "*"
_MOST_PARTS = 16
_SHOWN, _VIEWS = 5, 3
#: A smaller share of the difference than this is not worth a line.
SLIGHT = 0.05
INDEX = re.compile(r"(?<![^.])\d+(?![^.])")
CLONE = "Fix: clone() such tensors before saving them."
#: The unused bytes of each view's storage, and its name.
Views = Sequence[tuple[int, str]]


def parts_of(tensors: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Bytes by name. Like tensors of numbered layers are one part, as `blocks.N.weight`."""
    parts: Counter[str] = Counter()
    for name, held in tensors:
        parts[INDEX.sub("N", name)] += held
    ranked = sorted(parts.items(), key=lambda part: (-part[1], part[0]))
    rest = sum(held for _, held in ranked[_MOST_PARTS:])
    return dict(ranked[:_MOST_PARTS]) | ({_REST: rest} if rest else {})


def _named(parts: Mapping[str, int]) -> Counter[str]:
    return Counter({name: held for name, held in parts.items() if name != _REST})


def largest(parts: Mapping[str, int]) -> list[str]:
    return [f"`{name}` takes {size(held)}" for name, held in _named(parts).most_common(_SHOWN)]


def dragged(views: Views) -> list[str]:
    return [f"`{name}` is a view that drags in {size(held)}" for held, name in views[:_VIEWS]]


def gained(
    before: Mapping[str, int], after: Mapping[str, int], rise: float, views: Views = ()
) -> list[str]:
    """What accounts for a rise. An empty `before` was stored without its parts."""
    if not before:
        lines = largest(after)
        return lines and ["What it held before was not stored. Its largest parts now:", *lines]
    old = _named(before)
    # A part without a row may have been among the rest, and then was no larger than this.
    hidden = min(before.get(_REST, 0), min(old.values(), default=0))
    gains = Counter({name: held - old.get(name, hidden) for name, held in _named(after).items()})
    lines = []
    for name, gain in gains.most_common(_SHOWN):
        if gain <= SLIGHT * rise:
            break
        if name in old:
            lines.append(f"`{name}`: +{size(gain)} ({size(old[name])} -> {size(after[name])})")
        elif hidden:
            lines.append(f"`{name}` is new or has grown: {size(after[name])}")
        else:
            lines.append(f"`{name}` is new: +{size(gain)}")
    if lines:
        return lines
    more = sum(after.values()) - sum(before.values())
    if more > rise / 2:
        return [f"Many small tensors were added or grew: +{size(more)} together."]
    if sum(held for held, _ in views) > rise / 2:
        return [*dragged(views), CLONE]
    return ["Most of the rise is in unused storage, or in objects other than named tensors."]
