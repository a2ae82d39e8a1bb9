"""What `total_memory` is made of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, get_args

#: "inputs" is all else that the work found there, and "activations" all else that it made.
Kind = Literal["weights", "gradients", "optimizer state", "inputs", "activations"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Stage = Literal["forward", "backward", "optimizer step"]


@dataclass(frozen=True)
class Footprint:
    """One call or step on the device that held most, at the moment when it did."""

    #: Bytes by kind, in the order of `KINDS`. They add up to `total_memory`.
    kinds: dict[str, int] = field(default_factory=dict)
    device: str = ""
    #: Each device's own highest total.
    devices: dict[str, int] = field(default_factory=dict)
    #: What was running. With no operator, the peak was at the start.
    stage: Stage = "forward"
    module: str = ""
    operator: str = ""
    #: The module's class, if its path ends in a number.
    layer: str = field(default="", kw_only=True)
    #: The modules that held most activations then, largest first.
    activations: dict[str, int] = field(default_factory=dict)
    #: Bytes by kind at evenly spaced allocations, the peak among them. Empty for very long work.
    series: dict[str, tuple[int, ...]] = field(default_factory=dict)
