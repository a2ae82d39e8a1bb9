"""A trace of a few calls or steps, and what it says of where their time went."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

#: A report's traces lie in this folder of its own, and their names end so.
FOLDER, SUFFIX = "traces", ".torchperf.json"
OUTSIDE = "outside operators"
#: A trace can grow by 100 MB a second, so it takes no further step after this long.
LONGEST_S = 2.0
_KEPT, _NAME_CHARACTERS = 30, 80
_OWN_PATH = re.compile(rf"{FOLDER}/[\w-]+{re.escape(SUFFIX)}", re.ASCII)


@dataclass(frozen=True)
class Trace:
    """A file in Chrome's trace format. Tracing slows the work, so its times are not the metrics."""

    #: Relative to the report's folder, with forward slashes.
    path: str
    #: How many calls or steps it holds.
    calls: int = 1
    #: Host seconds of one of them in each operator itself, and `OUTSIDE`. The most come first.
    operators: dict[str, float] = field(default_factory=dict)
    #: The git ref whose code ran; "" for the working tree.
    ref: str = ""

    @property
    def is_in_report(self) -> bool:
        """A results.json from elsewhere may name any path."""
        return bool(_OWN_PATH.fullmatch(self.path))


def slug(whole: str) -> str:
    """A name for a file or a link. Texts that differ only in what it leaves out get two."""
    words = "-".join(re.findall(r"\w+", whole, re.ASCII))[-_NAME_CHARACTERS:].lstrip("-")
    digest = hashlib.sha256(whole.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{words}-{digest}"


def trace_path(test: str, measurement: str, *, of_ref: bool) -> str:
    return f"{FOLDER}/{slug(f'{test}::{measurement}')}{'-ref' * of_ref}{SUFFIX}"


def operator_times(
    events: Iterable[Mapping[str, Any]], labels: Collection[str], calls: int
) -> dict[str, float]:
    """`Trace.operators`, of so many calls, which lie in the ranges with these labels."""
    spans = [each for each in events if each.get("ph") == "X"]
    steps = [e for e in spans if e.get("cat") == "user_annotation" and e["name"] in labels]
    own_us: Counter[str] = Counter()
    for step in steps:
        start, end = step["ts"], step["ts"] + step["dur"]
        inside = (e for e in spans if e.get("cat") == "cpu_op" and start <= e["ts"] < end)
        own_us[OUTSIDE] += step["dur"]
        enclosing: list[Mapping[str, Any]] = []
        for event in sorted(inside, key=lambda e: (str(e["tid"]), e["ts"], -e["dur"])):
            while enclosing and not _holds(enclosing[-1], event):
                enclosing.pop()
            own_us[enclosing[-1]["name"] if enclosing else OUTSIDE] -= event["dur"]
            own_us[event["name"]] += event["dur"]
            enclosing.append(event)
    return {name: us / calls / 1e6 for name, us in own_us.most_common(_KEPT) if us > 0}


def _holds(outer: Mapping[str, Any], inner: Mapping[str, Any]) -> bool:
    return bool(outer["tid"] == inner["tid"] and inner["ts"] < outer["ts"] + outer["dur"])
