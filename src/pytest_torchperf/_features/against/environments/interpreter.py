"""Checks that another interpreter can run a side, and says how its environment differs."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distribution, packages_distributions
from pathlib import Path

from ...._children.launching import Interpreter
from . import inventory
from .inventory import MARK, Inventory, normalized

_PLUGIN = "pytest-torchperf"
_PATIENCE_S = 120


class InterpreterError(Exception):
    """It cannot run a side. The text gives the cause and the cure."""


@dataclass(frozen=True)
class OtherEnvironment:
    interpreter: Interpreter
    #: This environment's packages and their versions.
    ours: Mapping[str, str]

    @cached_property
    def differences(self) -> list[str]:
        """As "torch 2.12.0 -> 2.13.0". Ask after collection: what is imported comes first."""
        theirs, ours, owners = self.interpreter.versions, self.ours, packages_distributions()
        used = {normalized(n) for m in owners.keys() & sys.modules.keys() for n in owners[m] if n}
        names = sorted(
            (name for name in {*theirs, *ours} if theirs.get(name) != ours.get(name)),
            key=lambda n: (
                n != "torch",
                n != "python",
                not (n in theirs and n in ours),
                n not in used,
                n,
            ),
        )
        return [f"{n} {theirs.get(n, 'absent')} -> {ours.get(n, 'absent')}" for n in names]


def _find(given: str, folder: Path) -> str:
    """Links are kept, since a virtual environment's interpreter is one."""
    if not given.strip():
        raise InterpreterError("it needs an interpreter, such as ../old/bin/python")
    path = os.path.join(folder, os.path.expanduser(given))
    inside = (os.path.join(path, each, "python") for each in ("bin", "Scripts", ""))
    if found := next(filter(None, map(shutil.which, (path, *inside, given))), None):
        return os.path.abspath(found)
    if os.path.isfile(path):
        raise InterpreterError("that file is not a program. Give an environment's python")
    home = Path(path).parents[1] if Path(path).parent.name in ("bin", "Scripts") else path
    make = shlex.join([sys.executable, "-m", "venv", os.path.normpath(home)])
    raise InterpreterError(f"there is no such interpreter. To make an environment there: {make}")


def _inventory_of(python: str, folder: Path, variables: Mapping[str, str]) -> Inventory:
    command = [python, "-c", Path(inventory.__file__).read_text("utf-8")]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_PATIENCE_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        why = error.strerror if isinstance(error, OSError) else "it gave no answer"
        raise InterpreterError(f"it could not be run: {why}") from None
    for line in done.stdout.splitlines():
        if line.startswith(MARK):
            return Inventory(*json.loads(line.removeprefix(MARK)))
    said = done.stderr.strip().rpartition("\n")[2]
    raise InterpreterError(f"it is not a working Python 3{': ' * bool(said)}{said}")


def _requirement() -> str:
    """What pip needs to install the very plugin that runs here (PEP 610)."""
    own = distribution(_PLUGIN)
    origin = json.loads(own.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return str(origin.get("url", f"{_PLUGIN}=={own.version}"))


def examine(given: str, folder: Path, variables: Mapping[str, str]) -> OtherEnvironment:
    """`given` is an interpreter or its environment, relative to `folder`, or a command's name."""
    python = _find(given, folder)
    theirs, ours = _inventory_of(python, folder, variables), inventory.take()

    def install(*arguments: str) -> str:
        return f"To mend that: {shlex.join([python, '-m', 'pip', 'install', *arguments])}"

    if not theirs.digest or _PLUGIN not in theirs.versions:
        raise InterpreterError(f"that environment lacks {_PLUGIN}. {install(_requirement())}")
    if theirs.digest != ours.digest:
        there, here = theirs.versions[_PLUGIN], ours.versions.get(_PLUGIN)
        unlike = "in another build than this one's" if there == here else f"and this one {here}"
        cure = install("--force-reinstall", "--no-deps", _requirement())
        raise InterpreterError(f"that environment has {_PLUGIN} {there}, {unlike}. {cure}")
    for name in ("torch", "pytest"):
        if name in ours.versions and name not in theirs.versions:
            raise InterpreterError(f"that environment lacks {name}. {install(name)}")
    return OtherEnvironment(Interpreter(python, theirs.versions), ours.versions)
