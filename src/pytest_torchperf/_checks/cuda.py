"""What a CUDA set-up costs: a slow start, or slow steps."""

from __future__ import annotations

from .._model.evidence import Card, CudaSetup


def _kernels(setup: CudaSetup, card: Card) -> list[str]:
    if card.support == "binary":
        forced = "CUDA_FORCE_PTX_JIT=1 makes the driver compile every kernel. Fix: unset it."
        return [forced] if setup.variables.get("CUDA_FORCE_PTX_JIT") == "1" else []
    compiled = card.support == "compiled"
    effect = "the driver compiles kernels from PTX" if compiled else "no kernel can run"
    built = f"{card.architecture}; it was built for {', '.join(setup.built_for)}"
    cause = f"torch {setup.torch} has no binary for {card.name} ({built}), so {effect}."
    lines = [cause, f"Fix: install a build of torch for {card.architecture}."]
    if compiled and setup.variables.get("CUDA_CACHE_DISABLE") == "1":
        lines.append("CUDA_CACHE_DISABLE=1 makes every process compile them again.")
    elif compiled:
        lines.append(f"Until then keep {setup.cache} between runs, and raise CUDA_CACHE_MAXSIZE.")
    return lines


def startup_causes(setup: CudaSetup) -> list[str]:
    lines = [line for card in setup.cards for line in _kernels(setup, card)]
    if setup.variables.get("CUDA_MODULE_LOADING", "").upper() == "EAGER":
        lines.append("CUDA_MODULE_LOADING=EAGER loads every kernel at once. Fix: set it to LAZY.")
    return list(dict.fromkeys(lines))


def advice(setup: CudaSetup, *, shapes_change: bool) -> list[str]:
    notes = []
    if setup.cudnn_benchmark and not setup.cudnn_enabled:
        notes.append(
            "cudnn.benchmark is on, but cuDNN is disabled, so convolutions use slower kernels "
            "and nothing is tuned. Fix: set torch.backends.cudnn.enabled = True."
        )
    elif setup.cudnn_benchmark and shapes_change:
        notes.append(
            "cudnn.benchmark is on and the input shapes change, so cuDNN searches again for "
            "each new shape. Fix: set torch.backends.cudnn.benchmark = False, or pad the "
            "inputs to a few sizes."
        )
    if setup.variables.get("CUDA_LAUNCH_BLOCKING") == "1":
        notes.append("CUDA_LAUNCH_BLOCKING=1 makes the host wait for each kernel. Fix: unset it.")
    return notes
