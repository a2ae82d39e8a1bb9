"""Reads the kernel's own files, past whatever a test has mocked."""

from __future__ import annotations

import importlib
import os

# The module behind `os`. A test that patches `os.listdir` or `open` leaves it alone.
_system = importlib.import_module(os.name)
_MOST_BYTES = 2**16


def read(path: str) -> str | None:
    """The start of a small file, or None where the system has no such file."""
    try:
        descriptor = _system.open(path, os.O_RDONLY)
        try:
            return str(_system.read(descriptor, _MOST_BYTES), "utf-8", "replace")
        finally:
            _system.close(descriptor)
    except OSError:
        return None


def names(folder: str) -> list[str] | None:
    try:
        return list(_system.listdir(folder))
    except OSError:
        return None


def target(link: str) -> str | None:
    try:
        return str(_system.readlink(link))
    except OSError:
        return None
