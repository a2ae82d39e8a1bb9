"""GitHub Actions: the step summary, and annotations on the lines that failed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from .._model.units import plural
from . import text, triage
from .document import Report
from .markdown import to_markdown
from .markup import COMMENT_BYTES
from .story import in_order, told
from .triage import ReportedTest

#: GitHub shows this many annotations of each kind for a step, and drops the rest.
_PER_KIND = 10
#: A longer step summary is dropped whole, along with what other tools wrote to it.
_SUMMARY_BYTES = 2**20
_MESSAGE_CHARACTERS = 4_000


def _data(content: str) -> str:
    return content.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _command(kind: str, message: str, **properties: object) -> str:
    listed = ",".join(
        f"{key}={_data(text.plain(str(value))).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{kind} {listed}::{_data(message[:_MESSAGE_CHARACTERS])}"


def _path(prefix: str, file: str) -> str:
    return Path(os.path.normpath(Path(prefix, file))).as_posix()


def _annotation(kind: str, entry: ReportedTest, prefix: str) -> str:
    """On the first line of the user's that the story blames, or else on the test's first."""
    test, failures = entry.test, entry.findings("fail")
    message, title = told(failures), f"torchperf: {test.id}"
    blamed = (found.blamed.rpartition(":")[::2] for _, found in in_order(failures))
    # GitHub has no page for a file outside the repository.
    inside = (at for at in blamed if not _path(prefix, at[0]).startswith("../"))
    lines = ((file, int(line[:9])) for file, line in inside if line.isdecimal())
    file, line = next(lines, (test.path, max(test.line, 1)))
    if not file:
        return _command(kind, message, title=title)
    return _command(kind, message, file=_path(prefix, file), line=line, title=title)


def _internal(tests: list[ReportedTest]) -> list[str]:
    """One warning for all the errors of the plugin's own."""
    listed = triage.internal_errors(tests)
    groups = triage.groups(listed)
    parts = (f"{text.plain(g.test)}\n{text.described(g.measurement, g.found)}" for g in groups)
    title = f"{triage.INTERNAL_TITLE} ({plural(len(listed), 'test')})"
    return [_command("warning", "\n".join(parts), title=title)] if listed else []


def annotate(report: Report, prefix: str = "") -> list[str]:
    """Workflow commands, worst first. `prefix` leads from the repository to pytest's root."""
    tests = triage.entries(report)
    commands = []
    for kind, standing in (("error", "failed"), ("warning", "warned")):
        found = [each for each in tests if each.standing == standing and each.findings("fail")]
        first = _internal(tests) if kind == "warning" else []
        room = _PER_KIND - len(first)
        shown = found if len(found) <= room else found[: room - 1]
        commands += first + [_annotation(kind, entry, prefix) for entry in shown]
        if left_out := len(found) - len(shown):
            more = f"{plural(left_out, 'more test')} {triage.STANDINGS[standing]}: see the report."
            commands.append(_command(kind, more, title="torchperf"))
    return commands


def _append_summary(report: Report, file: Path) -> None:
    with file.open("ab") as stream:
        room = _SUMMARY_BYTES - stream.tell()
        content = b"\n" + to_markdown(report, min(room - 1, COMMENT_BYTES)).encode()
        if len(content) > room:
            raise OSError("it is full")
        stream.write(content)


def publish(report: Report, root: Path, environ: Mapping[str, str]) -> list[str]:
    """On GitHub Actions, append to the step summary, and return the lines to print."""
    lines = []
    if environ.get("GITHUB_ACTIONS") == "true":
        workspace = Path(environ.get("GITHUB_WORKSPACE") or root).resolve()
        inside = root.resolve().is_relative_to(workspace)
        lines = annotate(report, str(root.resolve().relative_to(workspace)) if inside else "")
    if summary := environ.get("GITHUB_STEP_SUMMARY"):
        try:
            _append_summary(report, Path(summary))
        except OSError as error:
            reason = error.strerror or error
            lines.append(text.for_terminal(f"Not added to the step summary {summary}: {reason}."))
    return lines
