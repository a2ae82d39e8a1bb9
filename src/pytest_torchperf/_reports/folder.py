"""The report's folder: checked before anything is measured, and written when the run ends."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .._model.files import replace_file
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
        foreign = f"the report would replace {file}, which torchperf did not write"
        raise ReportError(f"{foreign}. Move that file, or choose another folder.")


@contextlib.contextmanager
def _prepared(folder: Path) -> Iterator[None]:
    """Makes the folder, and turns whatever prevents writing to it into a ReportError."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _FORMATS:
            _refuse_foreign(folder / name)
        yield
    except OSError as error:
        in_the_way = isinstance(error, (FileExistsError, NotADirectoryError))
        cause = "a file is in the way" if in_the_way else error.strerror or error
        raise ReportError(f"cannot write the report to {folder}: {cause}") from None


def check(folder: Path) -> None:
    """Raise ReportError unless `write` could succeed. Leaves nothing behind."""
    missing = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        with _prepared(folder):
            tempfile.TemporaryFile(dir=folder).close()
    finally:
        for made in missing:
            with contextlib.suppress(OSError):
                made.rmdir()


def write(report: Report, folder: Path) -> None:
    with _prepared(folder):
        for name, render in _FORMATS.items():
            replace_file(folder / name, render(report).encode())
