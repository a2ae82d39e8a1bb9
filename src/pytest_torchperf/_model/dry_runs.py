"""What a dry run can tell, and why one could not go on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .metrics import METRICS

#: Whose choice of kernels it follows: this machine's, or a GPU's.
Kernels = Literal["native", "cuda"]
#: It stands among the backends of an environment, so no baseline of a real run is compared.
BACKENDS: dict[Kernels, str] = {"native": "dry_run", "cuda": "dry_run_cuda"}
_ALSO = ("checkpoint_size", "failed_sizes", "memory_ratio")
PREDICTED = frozenset(
    name for name, row in METRICS.items() if row.inspected or row.of or name in _ALSO
) - {"python_calls"}
ABSENT = frozenset(METRICS) - PREDICTED


@dataclass(frozen=True)
class Refusal:
    """Something that cannot be done without data."""

    reason: str
    #: The innermost line outside torch, as "file.py:12", and its text.
    place: str = ""
    source: str = ""
    #: The operator, if it has no fake version.
    operator: str = ""
    #: A cure of its own.
    advice: str = ""

    @property
    def line(self) -> str:
        return f"At {self.place}: {self.source}" if self.place else ""

    @property
    def cure(self) -> str:
        if self.operator:
            return "Fix: give it one with torch.library.register_fake, or use another operator."
        return self.advice or (
            "Fix: in this test, take the branch or the size that needs most memory without "
            "reading the tensor, and leave checks of values to a test that runs for real."
        )

    def __str__(self) -> str:
        return ". ".join(filter(None, (self.reason, self.line)))
