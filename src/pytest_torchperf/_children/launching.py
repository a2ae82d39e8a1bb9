"""How a child repeats this run: the same arguments, less whatever writes, selects or spreads."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from .orders import MAIN, REDIRECT, Orders, Role
from .process import Launch

#: Options by their `dest`, set after parsing so that `addopts` is covered too. With these a run
#: writes no files, and keeps to its own process.
UNATTENDED: dict[str, Any] = {
    **dict.fromkeys(("xmlpath", "report_log", "htmlpath", "allure_report_dir", "pastebin")),
    **dict.fromkeys(("benchmark_json", "benchmark_save", "benchmark_autosave", "json_report")),
    **dict.fromkeys(("benchmark_histogram", "benchmark_compare_fail", "torchperf_report_dir")),
    "benchmark_compare": [],
    "torchperf_report": False,
    "log_file": os.devnull,
    "numprocesses": 0,
    "distload": False,
}
_OVERRIDES: dict[str, Any] = {
    **UNATTENDED,
    # The parent has chosen the tests, and decides when to stop or to run one again.
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "stepwise", "stepwise_skip"), False),
    **dict.fromkeys(("stepwise_reset", "cacheclear", "looponfail", "forked"), False),
    **dict.fromkeys(("keyword", "markexpr"), ""),
    **dict.fromkeys(("deselect", "splits", "group")),
    "maxfail": 0,
    # There is no terminal to debug on.
    "usepdb": False,
    "trace": False,
}


class Interpreter(NamedTuple):
    """Another one than this process's."""

    executable: str
    #: Of its packages, by normalized name.
    versions: Mapping[str, str]


def key_of(item: pytest.Item) -> str:
    """Names a test in any process. A node id would depend on the root folder and on xdist."""
    inner = [node.name for node in item.listchain() if node.path == item.path]
    return "::".join([str(item.path.resolve()), *inner[1:]])


def _moved_argument(argument: str, move: Callable[[str], str]) -> str:
    option, equals, value = argument.rpartition("=")
    path, colons, test = value.partition("::")
    return f"{option}{equals}{move(path)}{colons}{test}"


def launch(
    config: pytest.Config,
    folder: Path,
    files: Sequence[str],
    role: Role,
    environment: Mapping[str, str],
    options: Mapping[str, Any],
    move: Callable[[str], str] = str,
    python: Interpreter | None = None,
) -> Launch:
    """A child that collects `files`. `move` maps the working tree's paths to its own."""
    started_in = str(config.invocation_params.dir)
    arguments = [_moved_argument(str(each), move) for each in config.invocation_params.args]
    added = [f"--rootdir={move(str(config.rootpath))}", "--capture=fd"]
    if role == "paired":  # a warm parent has imported the plugins
        added.append("-Wignore::pytest.PytestAssertRewriteWarning")
    # Coverage starts before options can be changed.
    if hasattr(config.option, "no_cov") and (not python or "pytest-cov" in python.versions):
        added.append("--no-cov")
    end = arguments.index("--") if "--" in arguments else len(arguments)
    arguments[end:end] = added
    options = {**_OVERRIDES, "basetemp": str(folder / "tmp"), **options}
    entries = (os.path.join(started_in, entry) if entry else started_in for entry in sys.path)
    # Another interpreter has its own libraries, and takes only the project's folders from here.
    path = [move(entry) for entry in entries if not python or move(entry) != entry]
    orders = Orders(role, arguments, {move(file): file for file in files}, options, path)
    file = folder / "orders.json"
    file.write_text(json.dumps(orders), encoding="utf-8")
    variables = dict(environment)
    for key, value in environment.items():
        if key in (REDIRECT, "PYTEST_CURRENT_TEST"):
            del variables[key]
        elif key == "PYTHONPATH":
            variables[key] = os.pathsep.join(map(move, value.split(os.pathsep)))
        elif os.path.exists(moved := move(value)):  # such as PWD, or a configuration file
            variables[key] = moved
    command = [*MAIN, str(file)]
    if python:  # the programs that a test starts are that environment's too
        command[0], programs = python.executable, os.path.dirname(python.executable)
        variables["PATH"] = os.pathsep.join(filter(None, (programs, variables.get("PATH"))))
    working = Path(move(started_in))
    working.mkdir(parents=True, exist_ok=True)
    return Launch(command, working, variables)
