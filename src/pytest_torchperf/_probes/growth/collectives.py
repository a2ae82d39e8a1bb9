"""torch's flight recorder: when this rank reached each collective, and what that record costs.

Collectives hold every rank to the pace of the slowest, so their own times cannot say which it is.
"""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..torch_private import distributed

#: The latest of a measurement are kept, which are past its warm-up.
_KEPT = 400
#: An entry holds a stack trace. They took 1 to 3 KiB under pytest; frameworks have deeper stacks.
_ENTRY_BYTES = 6 * 2**10
_DEFAULT_ENTRIES = 2000
_UNREADABLE = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def _dumps(*, entries: bool) -> Iterator[Any]:
    """Gloo and NCCL have a recorder each."""
    has = torch.distributed
    built = has.is_available() and (has.is_gloo_available(), has.is_nccl_available())
    for name in itertools.compress(("gloo_record", "nccl_record"), built or ()):
        try:
            yield json.loads(distributed.now(name, None)(entries, False))
        except _UNREADABLE:
            continue


def arrivals(spans: Mapping[str, tuple[int, int]]) -> dict[str, dict[str, int]]:
    """For each span of `time.time_ns`, the moment of each collective. Empty if none is recorded."""
    try:
        seen = sorted(
            (entry["time_created_ns"], f"{entry['process_group'][0]}/{entry['collective_seq_id']}")
            for dump in (_dumps(entries=True) if spans else ())
            for entry in dump.get("entries", ())
            if not entry["is_p2p"]
        )
    except _UNREADABLE:
        seen = []
    return {
        name: dict([(key, moment) for moment, key in seen if began <= moment <= ended][-_KEPT:])
        for name, (began, ended) in spans.items()
    }


def is_grouped() -> bool:
    # Not by `is_initialized`, which tests of distributed code like to mock.
    groups = getattr(torch.distributed, "group", None)
    return groups is not None and groups.WORLD is not None


def recorder_bytes() -> int:
    """The heap that the recorder takes. It is a ring, which looks like a leak until it is full."""
    try:
        size = os.environ.get(
            "TORCH_FR_BUFFER_SIZE", os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE")
        )
        groups = [
            each for dump in _dumps(entries=False) for each in dump.get("pg_status", {}).values()
        ]
        made = sum(max(0, int(each["last_enqueued_collective"])) for each in groups)
        return min(made, int(size or _DEFAULT_ENTRIES)) * _ENTRY_BYTES
    except _UNREADABLE:
        return 0
