"""The report's folder: checked before anything is measured, and written when the run ends."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path

from .document import GENERATOR, Report, ReportError, to_json
from .markdown import to_markdown
from .page import to_html

DEFAULT = "torchperf-report"
_FORMATS = {"results.json": to_json, "summary.md": to_markdown, "index.html": to_html}
#: Each of our files names its generator within this many bytes.
_HEAD_BYTES = 400


def _refuse_foreign(file: Path) -> None:
    if file.is_dir():
        raise ReportError(f"cannot write the report: {file} is a folder")
    if file.parent.name == DEFAULT or not file.exists():
        return
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if head.strip() and GENERATOR.encode() not in head:
        raise ReportError(
            f"the report would replace {file}, which torchperf did not write. "
            "Move that file, or choose another folder."
        )


def _unwritable(folder: Path, error: OSError) -> ReportError:
    in_the_way = isinstance(error, (FileExistsError, NotADirectoryError))
    cause = "a file is in the way" if in_the_way else error.strerror or error
    return ReportError(f"cannot write the report to {folder}: {cause}")


def check(folder: Path) -> None:
    """Raise ReportError unless `write` could succeed. Leaves nothing behind."""
    missing = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        for name in _FORMATS:
            _refuse_foreign(folder / name)
    except OSError as error:
        raise _unwritable(folder, error) from None
    finally:
        for made in missing:
            with contextlib.suppress(OSError):
                made.rmdir()


def _replace(file: Path, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    draft = file.with_name(f".{file.name}.{os.getpid()}.tmp")
    try:
        draft.write_bytes(text.encode("utf-8"))
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def write(report: Report, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _FORMATS:
            _refuse_foreign(folder / name)
        for name, render in _FORMATS.items():
            _replace(folder / name, render(report))
    except OSError as error:
        raise _unwritable(folder, error) from None
