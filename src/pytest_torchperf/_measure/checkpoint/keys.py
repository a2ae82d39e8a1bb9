"""Fits the names in a checkpoint to those of a model."""

from __future__ import annotations

import contextlib
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from torch import nn

from ..._model.evidence import Loaded
from ..._probes import models
from ..._probes import torch_private as private

#: What DDP, Lightning and torch.compile put before every name, alone or on top of each other.
_WRAPPER = re.compile(r"(?:module|model|_orig_mod)\.")
_MOST_WRAPPERS = 4


def _names(model: nn.Module) -> set[str]:
    """Without `state_dict`, whose hooks may gather or copy the weights."""
    tensors = model.named_parameters(remove_duplicate=False)
    return {name for name, _ in (*tensors, *model.named_buffers(remove_duplicate=False))}


def _rebuilt(
    items: Mapping[str, Any], like: object, rename: Callable[[str], str] = str
) -> Mapping[str, Any]:
    """Keeps the modules' versions, which `load_state_dict` reads from an attribute."""
    whole = OrderedDict(items)
    if versions := getattr(like, private.STATE_VERSIONS, None):
        renamed = {rename(f"{name}." if name else "")[:-1]: it for name, it in versions.items()}
        setattr(whole, private.STATE_VERSIONS, renamed)
    return whole


def with_ties(model: nn.Module, weights: Mapping[str, Any]) -> Mapping[str, Any]:
    """Gives a weight that was stored once its other names too."""
    names: dict[int, list[str]] = {}
    for name, weight in model.named_parameters(remove_duplicate=False):
        names.setdefault(id(weight), []).append(name)
    added = {}
    for tied in names.values():
        stored = next((name for name in tied if name in weights), None)
        if stored is not None:
            added.update({name: weights[stored] for name in tied if name not in weights})
    return _rebuilt({**weights, **added}, weights) if added else weights


class Prefixes(NamedTuple):
    """The checkpoint's names begin with `saved` where the model's begin with `wanted`."""

    saved: str
    wanted: str

    def rename(self, name: str) -> str:
        return self.wanted + name[len(self.saved) :] if name.startswith(self.saved) else name

    def apply(self, weights: Mapping[str, Any]) -> Mapping[str, Any]:
        renamed = {self.rename(name): value for name, value in weights.items()}
        return _rebuilt(renamed, weights, self.rename)

    def __str__(self) -> str:
        if self.saved and self.wanted:
            return f"with `{self.wanted}` in place of the prefix `{self.saved}`"
        return f"{'without' if self.saved else 'under'} the prefix `{self.saved or self.wanted}`"


def _by_prefix(names: Iterable[str]) -> dict[str, set[str]]:
    """What follows each run of wrappers, the empty one included."""
    rests: dict[str, set[str]] = {}
    for name in names:
        end = 0
        for _ in range(_MOST_WRAPPERS + 1):
            rests.setdefault(name[:end], set()).add(name[end:])
            if (match := _WRAPPER.match(name, end)) is None:
                break
            end = match.end()
    return rests


def best_prefixes(model: nn.Module, weights: Mapping[str, Any]) -> Prefixes | None:
    """The change that makes most names match, if none matches as it is."""
    names = _names(model)
    if not names.isdisjoint(weights) or not all(isinstance(name, str) for name in weights):
        return None
    wanted = _by_prefix(names)
    matches = {
        Prefixes(theirs, ours): len(rests & wanted[ours])
        for theirs, rests in _by_prefix(weights).items()
        for ours in wanted
    }
    best = min(matches, key=lambda p: (-matches[p], len(p.saved + p.wanted), p), default=None)
    return best if best and matches[best] else None


def unmatched(model: nn.Module, result: object) -> Loaded | None:
    """Set for a lenient load that copied nothing, going by what `load_state_dict` returned."""
    missing = set(getattr(result, "missing_keys", ()))
    if not missing:
        return None
    # BatchNorm supplies its own counter when a checkpoint has none.
    saved = (
        f"{path}.{name}".lstrip(".")
        for path, module in model.named_modules()
        for name, _ in models.own_tensors(module)
        if name not in ("num_batches_tracked", *getattr(module, private.module.unsaved))
    )
    with contextlib.suppress(private.MissingName):  # this runs inside the user's load
        if missing.issuperset(saved):
            theirs = next(iter(getattr(result, "unexpected_keys", ())), None)
            return Loaded(own_name=min(_names(model), default=""), saved_name=theirs)
    return None
