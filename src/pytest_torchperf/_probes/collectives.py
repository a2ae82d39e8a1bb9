"""When this rank reached each collective, from torch's flight recorder.

Collectives hold every rank to the pace of the slowest, so their own times cannot say which it is.
"""

from __future__ import annotations

import json
from collections.abc import Mapping

import torch

#: The latest of a measurement are kept, which are past its warm-up.
_KEPT = 400


def arrivals(spans: Mapping[str, tuple[int, int]]) -> dict[str, dict[str, int]]:
    """For each span of `time.time_ns`, the moment of each collective. Empty if none is recorded."""
    seen: dict[str, int] = {}
    library = getattr(torch._C, "_distributed_c10d", None)
    for name in ("_dump_fr_trace_json", "_dump_nccl_trace_json") if spans else ():
        try:
            entries = json.loads(getattr(library, name)(True, False)).get("entries", ())
            seen |= {
                f"{entry['process_group'][0]}/{entry['collective_seq_id']}": entry[
                    "time_created_ns"
                ]
                for entry in entries
                if not entry["is_p2p"]
            }
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            continue
    ordered = sorted(seen.items(), key=lambda pair: pair[1])
    return {
        name: dict([pair for pair in ordered if began <= pair[1] <= ended][-_KEPT:])
        for name, (began, ended) in spans.items()
    }
