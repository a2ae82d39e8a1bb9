"""Words for what `total_memory` is made of."""

from __future__ import annotations

from .._model.observation import Observation
from .._model.units import size
from .case import Explanation

_SHOWN = 3


def explain_total(seen: Observation) -> Explanation:
    held = seen.footprint
    if held is None or not held.kinds:
        return Explanation()
    where = f" on {held.device}" if len(held.devices) > 1 else ""
    split = ", ".join(f"{kind} {size(part)}" for kind, part in held.kinds.items())
    causes = [f"At its peak{where}: {split}."]
    if held.operator:
        inside = f" of `{held.module}`" if held.module and held.stage != "optimizer step" else ""
        causes.append(f"The peak comes in the {held.stage}{inside}, at `{held.operator}`.")
    modules = seen.work.modules if seen.work else {}
    weights = {name: cost.model_memory for name, cost in modules.items()}
    # Gradients and optimizer state follow the weights.
    is_made = 2 * held.kinds.get("activations", 0) > sum(held.kinds.values())
    kind, parts = ("activations", held.activations) if is_made else ("weights", weights)
    ranked = sorted(((part, name) for name, part in parts.items() if name and part), reverse=True)
    if shown := [f"`{name}` {size(part)}" for part, name in ranked[:_SHOWN]]:
        causes.append(f"Largest {kind}: {', '.join(shown)}")
    return Explanation(causes)
