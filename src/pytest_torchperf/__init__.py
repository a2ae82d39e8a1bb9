"""Performance regression tests for PyTorch models.

PYTEST_DONT_REWRITE: child processes import this package before pytest starts.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._model.observation import Measurement
    from ._session.fixture import TorchPerf

__all__ = ["Measurement", "TorchPerf"]


def __getattr__(name: str) -> object:
    # Every pytest run imports this package, so its names load on first use.
    if name == "Measurement":
        from ._model.observation import Measurement

        return Measurement
    if name == "TorchPerf":
        from ._session.fixture import TorchPerf

        return TorchPerf
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
