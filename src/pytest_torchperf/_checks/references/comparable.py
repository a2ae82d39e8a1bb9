"""Whether two measurements may be compared, and if not, why."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ..._model.evidence import Work, architecture
from ..._model.observation import Observation
from .blame import row_of, syncs_by_text, without_line
from .unevenness import ranks

_SHAPES_SHOWN = 2
#: So many uneven steps do not come in the same order twice by luck.
_CONVINCING_STEPS = 6
#: Work has the same FLOPs whichever of these does it. That is not so for the backward of fused
#: attention and recurrent layers, nor for a fused encoder, which skips padding.
_SAME_FLOPS = {
    *("mm", "bmm", "addmm", "addmm_", "baddbmm", "mv", "addmv", "dot"),
    *("convolution", "_convolution", "convolution_backward"),
    *("_scaled_dot_product_flash_attention_for_cpu", "mkldnn_rnn_layer"),
}
#: Versions of torch put different records of their own into a checkpoint.
_ARCHIVE_BYTES = 4096


class Platform(NamedTuple):
    """What counts depend on, besides the code. The weightiest comes first."""

    device: str
    architecture: str
    backends: str
    torch: str

    def __str__(self) -> str:
        return f"{self.device}, {self.architecture}, torch {self.torch}, backends {self.backends}"


def platform_of(snapshot: Observation) -> Platform:
    environment = snapshot.environment
    devices = snapshot.work.devices if snapshot.work else ()
    return _platform(devices, environment.architecture, environment.backends, environment.torch)


@functools.lru_cache(maxsize=16)
def _platform(
    devices: tuple[str, ...], machine: str, backends: tuple[str, ...], torch: str
) -> Platform:
    # Work on an accelerator touches the host now and then, which does not make it another kind.
    types = {device.partition(":")[0] for device in devices} - {"cpu", "meta"}
    return Platform(
        "+".join(sorted(types)) or "cpu",
        architecture(machine, in_baseline=True),
        "+".join(sorted(backends)) or "none",
        ".".join(torch.partition("+")[0].split(".")[:2]),
    )


def _shapes(inputs: tuple[str, ...]) -> str:
    shown = " or ".join(sorted(inputs)[:_SHAPES_SHOWN]) or "none"
    return shown + (" and others" if len(inputs) > _SHAPES_SHOWN else "")


def new_inputs(before: Observation, after: Observation) -> str | None:
    """How the input shapes changed. Shapes that differ from call to call are left to `chance`."""
    if before.work is None or after.work is None:
        return None
    old, new = before.work.inputs, after.work.inputs
    grow_alike = before.work.lengthening and before.work.lengthening == after.work.lengthening
    if old == new or ((len(old) > 1 or len(new) > 1) and not grow_alike):
        return None
    return f"the input shapes were {_shapes(old)} and are now {_shapes(new)}"


def differences(then: Platform, now: Platform) -> str:
    pairs = zip(Platform._fields, then, now, strict=True)
    return "; ".join(f"{field} {old} then, {new} now" for field, old, new in pairs if old != new)


def _kernels(work: Work) -> set[str]:
    """The operators whose FLOPs another kernel for the same work may not have."""
    return {name for name, cost in work.operators.items() if cost.flops} - _SAME_FLOPS


def _travels(metric: str, before: Observation, after: Observation) -> bool:
    """Whether the count is the same with any torch, backends and architecture."""
    if metric == "checkpoint_size":
        return not 0 < abs(after.metrics[metric] - before.metrics[metric]) <= _ARCHIVE_BYTES
    if metric == "flops" and (old := before.work) and (new := after.work):
        return not (old.uncounted or new.uncounted) and _kernels(old) == _kernels(new)
    return metric == "model_memory"


def obstacle(before: Observation, after: Observation, metric: str = "") -> str | None:
    """Why the two cannot be compared, in general or on a `metric` that both have."""
    then, now = platform_of(before), platform_of(after)
    alike = then.device == now.device and before.dry_run == after.dry_run
    if then != now and not (alike and _travels(metric, before, after)):
        return f"it ran in another environment ({differences(then, now)})"
    return new_inputs(before, after)


def _repeated_read(old: Work, new: Work) -> str | None:
    """The line of a loop that reads values and made another number of turns.

    A float or a list can end a loop unseen. The sign is that the same lines, modules and
    operators all ran, and that the arithmetic moved with the number of reads.
    """
    then, now = syncs_by_text(old), syncs_by_text(new)
    if then.keys() != now.keys() or old.operators.keys() != new.operators.keys():
        return None
    ran = [{name for name, cost in work.modules.items() if cost.ops} for work in (old, new)]
    if {row_of(name, old.modules) for name in ran[1]} != ran[0]:
        return None
    before, after = (sum(cost.flops for cost in work.operators.values()) for work in (old, new))
    return next((line for line in now if (now[line] - then[line]) * (after - before) > 0), None)


def chance(before: Observation, after: Observation) -> str | None:
    """Why data or chance could explain a difference between the two."""
    old, new = before.work, after.work
    if old is None or new is None:
        return None
    decided = {without_line(place): path for place, path in old.decisions.items()}
    for place, path in new.decisions.items():
        if decided.get(place, path) != path:
            return f"the work depends on data or chance, and took another path at {place}"
    if line := _repeated_read(old, new):
        return f"the work may depend on data or chance: a loop changed its length at {line}"
    # Whether heavy and light steps came in one order both times.
    shared = min(len(old.steps), len(new.steps))
    alike = ranks(old.steps[:shared]) == ranks(new.steps[:shared])
    repeated = alike and shared >= _CONVINCING_STEPS
    # A rare heavy step says nothing against the usual one.
    shuffled = not alike and any(len(set(work.steps[:3])) > 1 for work in (old, new))
    if shuffled or ((old.varies or new.varies) and not repeated):
        return "the work depends on data or chance, and varies from call to call"
    # Inputs that follow the step's number on both sides, each by its own rule, are the code's
    # doing: a decoder that lost its cache is given the whole sequence.
    fixed = all(work.lengthening or len(work.inputs) <= 1 for work in (old, new))
    explained = new_inputs(before, after) or (fixed and old.lengthening != new.lengthening)
    if set(old.inputs) != set(new.inputs) and not explained:
        shapes = f"{_shapes(old.inputs)} then, {_shapes(new.inputs)} now"
        return f"the work depends on data or chance: input shapes vary from call to call ({shapes})"
    return None
