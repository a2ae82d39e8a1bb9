"""A line on the terminal from inside a test, past pytest's capture."""

from __future__ import annotations

import contextlib
import os

_STDERR = 2


class Progress:
    def __init__(self) -> None:
        self._descriptor: int | None = None

    def open(self) -> None:
        """Call between tests, while the capture is suspended."""
        if self._descriptor is None:
            with contextlib.suppress(OSError):
                self._descriptor = os.dup(_STDERR)

    def say(self, text: str) -> None:
        if self._descriptor is not None:
            line = "".join(letter if letter.isprintable() else "?" for letter in text)
            with contextlib.suppress(OSError):
                os.write(self._descriptor, f"\ntorchperf: {line}\n".encode(errors="replace"))

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
