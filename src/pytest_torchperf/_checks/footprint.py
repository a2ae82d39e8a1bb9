"""Words for what `total_memory` is made of."""

from __future__ import annotations

from .._model.evidence import Work
from .._model.observation import Observation
from .._model.units import size
from .case import Explanation

_SHOWN = 3
_CURES = {
    "weights": "keep them in a narrower type, quantize them, or shard them with FSDP",
    "gradients": "train fewer weights (LoRA), keep them in bfloat16, or shard them with FSDP",
    "optimizer state": "shard it with FSDP, train fewer weights (LoRA), or use an optimizer that "
    "keeps less (Adafactor, 8-bit Adam)",
    "inputs": "use smaller batches, or a shorter cache",
    "activations": "use smaller batches or inputs, and infer under torch.inference_mode()",
}


def _cure(seen: Observation, kinds: dict[str, int]) -> str:
    largest = max(kinds, key=kinds.__getitem__)
    cure = _CURES[largest]
    if largest == "activations" and seen.footprint and seen.footprint.stage == "optimizer step":
        cure = "they are the optimizer's temporaries, which fused=True avoids"
    elif largest == "activations" and seen.ran_backward:
        cure = "use activation checkpointing, or smaller batches with gradient accumulation"
    return f"Fix, for the {largest}: {cure}."


def explain_total(seen: Observation) -> Explanation:
    held = seen.footprint
    if held is None or not held.kinds:
        return Explanation()
    where = f" on {held.device}" if len(held.devices) > 1 else ""
    split = ", ".join(f"{kind} {size(part)}" for kind, part in held.kinds.items())
    causes = [f"At its peak{where}: {split}."]
    work = seen.work or Work()
    if held.operator:
        module = work.named(held.module)
        inside = f" of {module}" if held.module and held.stage != "optimizer step" else ""
        causes.append(f"The peak comes in the {held.stage}{inside}, at `{held.operator}`.")
    weights = {name: cost.model_memory for name, cost in work.modules.items()}
    # Gradients and optimizer state follow the weights.
    is_made = 2 * held.kinds.get("activations", 0) > sum(held.kinds.values())
    kind, parts = ("activations", held.activations) if is_made else ("weights", weights)
    ranked = sorted(((part, name) for name, part in parts.items() if name and part), reverse=True)
    if shown := [f"{work.named(name)} {size(part)}" for part, name in ranked[:_SHOWN]]:
        causes.append(f"Largest {kind}: {', '.join(shown)}")
    return Explanation(causes, _cure(seen, held.kinds))
