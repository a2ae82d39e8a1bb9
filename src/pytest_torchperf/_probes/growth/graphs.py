"""Autograd graphs that outlive their backward pass."""

from __future__ import annotations

import sys
import weakref
from operator import itemgetter
from typing import Any

import torch

from ..clock import Clock

_KEY = "torchperf"
#: While no graph is being kept, tagging may take this share of the loop,
_TIME_SHARE = 0.003
#: but it happens at least this often.
_LONGEST_GAP = 6
_WATCHFUL_CALLS = 4


class _Token:
    """Lives as long as any node that one backward call was first to reach."""

    __slots__ = ("__weakref__",)


def count_nodes(root: Any, seen: set[Any]) -> int:
    """Those from `root` down that are not in `seen` yet. Leaves live as long as their weights."""
    pending, count = [root], 0
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            count += bool(edges := node.next_functions)
            pending.extend(edge[0] for edge in edges)
    return count


class Graphs:
    def __init__(self) -> None:
        self.backward_calls = 0
        #: Nothing is tagged until a loop wants to know.
        self.wanted = False
        #: One for each backward call some of whose nodes still exist.
        self.tokens: set[weakref.ref[_Token]] = set()
        self._watchful = _WATCHFUL_CALLS
        self._alive_before = self._alive_untagged = 0
        self._skipped = 0
        self._next_tag_s = 0.0

    def nodes_kept(self) -> int:
        """Nodes held by a typical surviving graph."""
        # Each node holds one reference; `getrefcount` adds its own.
        counts = sorted(sys.getrefcount(token()) - 1 for token in list(self.tokens))
        return counts[len(counts) // 2] if counts else 0

    def on_backward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.backward_calls += 1
        if not self.wanted:
            return
        alive, started = len(self.tokens), Clock.now()
        # The last loss or two are alive in any loop, but not a graph from two calls back.
        rose = alive > max(self._alive_before, 2)
        if rose or (self._skipped and alive > self._alive_untagged):
            self._watchful = _WATCHFUL_CALLS
        self._alive_before = alive
        if not self._watchful and started < self._next_tag_s and self._skipped < _LONGEST_GAP:
            self._skipped += 1
            return
        self._watchful, self._skipped = max(0, self._watchful - 1), 0
        self._alive_untagged = alive
        self._tag(args[0] if args else kwargs["tensors"])
        self._next_tag_s = started + (Clock.now() - started) / _TIME_SHARE

    def _tag(self, outputs: Any) -> None:
        outputs = outputs if isinstance(outputs, (list, tuple)) else [outputs]
        pending = [each.grad_fn for each in outputs if isinstance(each, torch.Tensor)]
        token = _Token()
        self.tokens.add(weakref.ref(token, self.tokens.discard))
        while pending:
            node: Any = pending.pop()
            if node is not None and (edges := node.next_functions):
                notes = node.metadata
                if _KEY not in notes:
                    notes[_KEY] = token
                    pending += map(itemgetter(0), edges)
