"""Says what was switched between two measurements."""

from __future__ import annotations

from ..._model.observation import Observation
from ..._model.topics import about

#: By key of `Work.switches`; the one that most often explains all the rest comes first.
_WORDS = {
    "checkpointing": "Activation checkpointing was {}, and is now {}.",
    "no_sync": "DDP's no_sync() covered {} of the forward passes, and now covers {}.",
    "compile": "torch.compile: the work ran {}, and now runs {}.",
    "autocast": "Autocast was {}, and is now {}.",
    "optimizer": "The optimizer's step was {}, and is now {}.",
    "layout": "Memory layout changed: {} -> {}.",
    "mode": "Train or eval mode changed: {} -> {}.",
}


def _frozen(old: str, new: str) -> str:
    """Each is "none" or "all", or as "4 in head, layers.N.base" or "53 outside layers.N.lora"."""
    text = f"Parameters with requires_grad=False: {old} -> {new}."
    (before, side, then), (after, now_side, now) = (
        f"{each}  ".split(" ", 2) for each in (old, new)
    )
    if side != now_side or "..." in then + now or then == now:
        return text
    paths = [
        set(each.strip().split(", ")) for each in ((then, now) if side == "in" else (now, then))
    ]
    moved = {"No longer frozen": paths[0] - paths[1], "Now frozen": paths[1] - paths[0]}
    said = (f" {title}: {', '.join(sorted(names))}." for title, names in moved.items() if names)
    return f"Parameters with requires_grad=False: {before} -> {after}.{''.join(said)}"


def switched(before: Observation, after: Observation) -> list[str]:
    """Only of what both recorded, so a baseline that lacks a switch says nothing of it."""
    old, new = (each.work.switches if each.work else {} for each in (before, after))
    changed = {key: (old[key], new[key]) for key in old.keys() & new.keys() if old[key] != new[key]}
    lines = {"frozen": _frozen(*changed["frozen"])} if "frozen" in changed else {}
    lines |= {key: words.format(*changed[key]) for key, words in _WORDS.items() if key in changed}
    return [about("switch", text, key) for key, text in lines.items()]


def rethreaded(before: Observation, after: Observation) -> list[str]:
    old, new = before.timing, after.timing
    if old is None or new is None or old.threads == new.threads:
        return []
    return [about("switch", f"Threads went from {old.threads} to {new.threads}.")]
