"""The `.torchperf/` directory: one file for each test file, at the same relative path."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..._model.codec import ShapeError
from ..._model.files import UNFINISHED, TooLarge, read_at_most, replace_file
from .entry import Tests
from .format import MOST_BYTES, BaselineError, NewerFormat, dump, parse

DIRECTORY = ".torchperf"
_SUFFIX = ".json"


def shown(source: str) -> str:
    return f"{DIRECTORY}/{source}{_SUFFIX}"


def _lock_directory(directory: Path, stack: contextlib.ExitStack) -> bool:
    """Unlike a lock file, this leaves nothing behind in a directory that gets committed."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        descriptor = os.open(directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:  # network file systems lock only files that are open for writing
        return False
    return True


class Store:
    """Test files are named by their path from the root directory, with forward slashes."""

    def __init__(self, root: Path, copies: Mapping[str, str] | None = None) -> None:
        """`copies`, from `export`, stand in for the files in a process that may not see them."""
        self._directory = root / DIRECTORY
        self._copies = copies

    def _path(self, source: str) -> Path:
        return self._directory / f"{source}{_SUFFIX}"

    def sources(self) -> list[str]:
        paths = (path.relative_to(self._directory) for path in self._directory.rglob(f"*{_SUFFIX}"))
        return sorted(path.as_posix().removesuffix(_SUFFIX) for path in paths)

    def export(self) -> dict[str, str]:
        """Each file's bytes as text. One that cannot be read is left for its user to report."""
        copies = {}
        for source in self.sources():
            try:
                data = read_at_most(self._path(source), MOST_BYTES)
                copies[source] = "=" + data.decode("latin-1")
            except OSError as error:
                copies[source] = f"!{error.strerror}"
        return copies

    def _bytes(self, source: str) -> bytes | None:
        if self._copies is None:
            try:
                return read_at_most(self._path(source), MOST_BYTES)
            except (FileNotFoundError, NotADirectoryError):
                return None
            except OSError as error:
                raise BaselineError(error.strerror) from None
        copy = self._copies.get(source)
        if copy is not None and copy.startswith("!"):
            raise BaselineError(copy[1:])
        return None if copy is None else copy[1:].encode("latin-1")

    def read(self, source: str) -> Tests:
        try:
            data = self._bytes(source)
            return {} if data is None else parse(data)
        except BaselineError as error:
            cure = "Repair it or restore it from git; or delete it and run --torchperf-update."
            if isinstance(error, NewerFormat):
                cure = "Upgrade pytest-torchperf."
            raise BaselineError(f"{shown(source)} cannot be read: {error}.\n{cure}") from None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Held from reading a file to writing it, so that updates side by side lose nothing."""
        with contextlib.ExitStack() as stack:
            try:
                self._directory.mkdir(exist_ok=True)
                if not _lock_directory(self._directory, stack):
                    from filelock import FileLock

                    stack.enter_context(FileLock(self._directory / ".lock"))
                for leftover in self._directory.rglob(f"*{UNFINISHED}"):
                    leftover.unlink()
            except OSError as error:
                raise BaselineError(f"{DIRECTORY}/ cannot be written: {error}") from None
            yield

    def write(self, source: str, tests: Tests) -> None:
        """Replaces the file in one step, or removes it if no test is left. Hold the lock."""
        path = self._path(source)
        try:
            if not tests:
                return self._remove(path)
            if len(data := dump(tests)) > MOST_BYTES:
                raise TooLarge(MOST_BYTES)
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            replace_file(path.resolve(), data)
        except (TooLarge, ShapeError) as error:
            cause = f"{getattr(error, 'strerror', error)}. Split the test file."
            raise BaselineError(f"{shown(source)} cannot be written: {cause}") from None
        except OSError as error:
            raise BaselineError(f"{shown(source)} cannot be written: {error}") from None

    def _remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        for parent in path.parents:
            if parent == self._directory or any(parent.iterdir()):
                break
            parent.rmdir()
