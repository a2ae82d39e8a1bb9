"""Reads the kernel's own files, past whatever a test has mocked."""

from __future__ import annotations

from .unpatched import system

_MOST_BYTES = 2**16


def read(path: str) -> str | None:
    """The start of a small file, or None where the system has no such file."""
    try:
        descriptor = system.open(path, system.O_RDONLY)
        try:
            return str(system.read(descriptor, _MOST_BYTES), "utf-8", "replace")
        finally:
            system.close(descriptor)
    except OSError:
        return None


def table(path: str) -> dict[str, int]:
    """The lines that are a name and a number, as in `meminfo` and `memory.stat`."""
    rows = (line.split() for line in (read(path) or "").splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if row[1:] and row[1].isdecimal()}


def queued_s(task: str) -> float:
    """How long the thread of this folder has waited for a processor, or 0 if that is not known."""
    fields = (read(f"{task}/schedstat") or "").split()
    return int(fields[1]) / 1e9 if fields[1:] and fields[1].isdecimal() else 0.0


def names(folder: str) -> list[str] | None:
    try:
        return list(system.listdir(folder))
    except OSError:
        return None


def target(link: str) -> str | None:
    try:
        return str(system.readlink(link))
    except OSError:
        return None
