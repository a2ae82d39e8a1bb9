"""A line on the terminal from inside a test, past pytest's capture."""

from __future__ import annotations

import contextlib
import os

_STDERR = 2


def _line(text: str) -> str:
    return "torchperf: " + "".join(letter if letter.isprintable() else "?" for letter in text)


def _write(descriptor: int, text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(descriptor, text.encode(errors="replace"))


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
            _write(self._descriptor, f"\n{_line(text)}\n")

    def status(self, text: str) -> None:
        """Before any test. On a terminal it replaces the last one, and "" only clears that."""
        if self._descriptor is None:
            return
        try:
            width = (os.get_terminal_size(self._descriptor).columns or 80) - 1
        except OSError:
            _write(self._descriptor, text and f"{_line(text)}\n")
        else:
            _write(self._descriptor, f"\r{text and _line(text):{width}.{width}}\r")

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
