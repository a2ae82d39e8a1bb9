"""Says what was switched between two measurements."""

from __future__ import annotations

from ..._model.observation import Observation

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
    """Each is "none", "all", or a number and paths, as in "4: head, layers.N.base"."""
    (before, _, then), (after, _, now) = old.partition(": "), new.partition(": ")
    paths = [set(filter(None, each.split(", "))) for each in (then, now)]
    text = f"Parameters with requires_grad=False: {before} -> {after}."
    moved = {"No longer frozen": paths[0] - paths[1], "Now frozen": paths[1] - paths[0]}
    if "all" in (before, after) or not any(moved.values()):
        return text + (f" Frozen {'now' if now else 'then'}: {now or then}." if now or then else "")
    listed = ((title, sorted(names - {"..."})) for title, names in moved.items())
    return text + "".join(f" {title}: {', '.join(names)}." for title, names in listed if names)


def switched(before: Observation, after: Observation) -> list[str]:
    """Only of what both recorded, so a baseline that lacks a switch says nothing of it."""
    old, new = (each.work.switches if each.work else {} for each in (before, after))
    changed = {key: (old[key], new[key]) for key in old.keys() & new.keys() if old[key] != new[key]}
    lines = [_frozen(*changed["frozen"])] if "frozen" in changed else []
    return lines + [words.format(*changed[key]) for key, words in _WORDS.items() if key in changed]


def rethreaded(before: Observation, after: Observation) -> list[str]:
    old, new = before.timing, after.timing
    moved = old and new and old.threads != new.threads
    return [f"Threads went from {old.threads} to {new.threads}."] if old and new and moved else []
