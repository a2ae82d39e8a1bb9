"""Inside a surveying process: whether anything so far may depend on a changed file."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import FrameType
from typing import Any

from ...._children.modules import module_files
from ..copies import Copies
from .opens import Opens

#: Code and prose, which native libraries have no reason to open.
_READ_BY_PYTHON = re.compile(
    r"\.(pyi?|md|rst|adoc|ipynb)$|^\.(github|torchperf)/"
    r"|(^|/)(README|LICEN[CS]E|CHANGELOG|AUTHORS|NOTICE|CODEOWNERS|\.gitignore)(\.txt)?$"
)
_STARTS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork"}
_STARTS |= {"os.forkpty", "os.startfile", "_winapi.CreateProcess"}


class Reads:
    def __init__(self, tree: str, root: str, changed: Sequence[str]) -> None:
        """`changed` is relative to both `tree` and `root`, the ref's checkout."""
        self._tree, self._copies = os.path.join(tree, ""), Copies(Path(tree), Path(root), changed)
        self._changed: dict[str, str] = {}
        #: The folders that list other names on the two sides, and the modules that have gone.
        self._folders: dict[str, str] = {}
        self._gone: dict[str, str] = {}
        for path in changed:
            ours, theirs = Path(tree, path), Path(root, path)
            self._changed |= dict.fromkeys((str(ours), os.path.realpath(ours)), path)
            if ours.exists() != theirs.exists():
                self._note_absence(ours, theirs, path)
        self._opens = Opens(self._changed)
        #: Those that need no check. The project's can be here already, as its sitecustomize is.
        self._modules = {name for name, file in module_files() if not file.startswith(self._tree)}
        #: Why what has run so far has to be timed.
        self._found: str | None = None
        self.in_test = False
        for path in changed:
            seen = os.path.realpath(Path(tree, path)) in self._opens.watched
            if not ((seen and Path(tree, path).is_file()) or _READ_BY_PYTHON.search(path)):
                self._note(f"native code may read {path}")

    def _note_absence(self, ours: Path, theirs: Path, path: str) -> None:
        gone = not ours.exists() and path.endswith(".py")
        while ours.exists() != theirs.exists():
            if gone:
                self._gone[str(ours).removesuffix(".py").removesuffix(f"{os.sep}__init__")] = path
            ours, theirs = ours.parent, theirs.parent
            self._folders[str(ours)] = path

    def _note(self, why: str) -> None:
        self._found = self._found or why

    def install(self) -> None:
        """For good: the process serves nothing else."""
        sys.addaudithook(self._audit)
        sys.meta_path.insert(0, self)
        for name in ("stat", "lstat", "access"):  # these raise no audit event
            setattr(os, name, self._asking(getattr(os, name)))
        if sys.version_info < (3, 11):  # pathlib keeps the function that it found on import
            Path._accessor.stat = os.stat  # type: ignore[attr-defined]
        start = BaseProcess.start

        def starting(process: BaseProcess) -> None:  # nor does a spawned worker, joblib's included
            if self._is_meant():
                self._note("it starts a process")
            start(process)

        BaseProcess.start = starting  # type: ignore[assignment,method-assign]

    def _asking(self, ask: Callable[..., Any]) -> Callable[..., Any]:
        def asking(path: Any, *args: Any, **kwargs: Any) -> Any:
            # Links are left as they are, since resolving them would come back here.
            if (name := self._lookup(self._changed, path, os.path.abspath)) and self._is_meant():
                self._note(f"it looks for {name}")
            return ask(path, *args, **kwargs)

        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            able.update([asking] * (ask in able))
        return asking

    def _lookup(
        self, table: dict[str, str], path: Any, resolve: Callable[[str], str] = os.path.realpath
    ) -> str | None:
        if self._found is None:
            with contextlib.suppress(TypeError, ValueError, OSError):  # such as a descriptor
                return table.get(resolve(os.fsdecode(path)))
        return None

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and (name := self._lookup(self._changed, args[0])):
            self._note(f"it reads {name}")
        elif event == "exec" and hasattr(args[0], "co_filename"):
            if name := self._lookup(self._changed, args[0].co_filename):
                self._note(f"it imports {name}")
        elif event in ("os.listdir", "os.scandir"):
            if (name := self._lookup(self._folders, args[0] or ".")) and self._is_meant():
                self._note(f"it lists the folder of {name}")
        elif event in _STARTS and self._is_meant():
            self._note("it starts a process")

    def _is_meant(self) -> bool:
        """Whether a test or the project does this, and not pytest or a library as it loads."""
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            file = frame.f_code.co_filename
            package = str(frame.f_globals.get("__name__")).split(".")
            if package[0] == "importlib" and "resources" not in package:
                return False
            ours = package[0] == __name__.partition(".")[0]
            if file.startswith(self._tree) and "-packages" not in file and not ours:
                return True
            if package[0] == "_pytest" and not self.in_test:
                return False
            frame = frame.f_back
        return True

    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> None:
        """A module that only the ref has is opened by nobody here, but it is looked for."""
        last = name.rpartition(".")[2]
        for gone, changed in self._gone.items():
            folder, own = os.path.split(gone)
            if own == last and (path is None or folder in map(os.path.realpath, path)):
                self._note(f"it looks for {changed}")

    def forget_opens(self) -> None:
        self._opens.first()

    def found(self) -> str | None:
        if file := self._opens.first():
            self._note(f"it reads {self._changed[file]}")
        for name, file in module_files():
            if name not in self._modules:
                self._modules.add(name)
                # An installed copy is for the pairs to refuse, with the cure.
                if path := self._lookup(self._changed, file) or self._copies.original(name, file):
                    self._note(f"it imports {path}")
        return self._found
