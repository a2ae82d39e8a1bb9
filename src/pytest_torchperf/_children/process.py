"""A child process that takes orders, and that cannot hang or outlive its parent."""

from __future__ import annotations

import contextlib
import math
import os
import queue
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import IO, Protocol

import psutil

from .._model.units import seconds
from .janitor import end_tree
from .messages import Message, pack, unpack
from .scratch import DETACHED, Scratch

_POLL_S = 0.5
#: A poll this late means that this process was suspended, as by Ctrl-Z, and heard nothing.
_SUSPENDED_S = 10.0
#: A process tree that uses less of one processor than this is waiting, not working.
_WORKING_SHARE = 0.02
_LOG_LINES = 25
_ERROR = re.compile(r"E {3}\w|ERROR: |\S.*: error: |[\w.]+(Error|Exception)\b")
#: Time for a child to tear its fixtures down and leave.
_FAREWELL_S = 30.0
CAN_PAUSE = hasattr(signal, "SIGSTOP")


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    folder: Path
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Patience:
    """How long a child may stay silent: in all, and while using no processor time."""

    total_s: float = math.inf
    idle_s: float = math.inf


class LostError(Exception):
    """A child died or hung. The text completes a sentence that begins with its name."""

    def __init__(self, child: Child, text: str, *, hung: bool = False) -> None:
        super().__init__(text)
        self.child, self.hung, self.output = child, hung, child.output()

    @property
    def error(self) -> str:
        """The line of its output in which pytest or Python says what went wrong, if any."""
        lines = [line for line in self.output.splitlines() if _ERROR.match(line)]
        return lines[-1].removeprefix("E ").strip() if lines else ""


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status if status < 256 else hex(status)}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        return f"was killed by signal {-status}"
    hint = ", which is how the system ends a process when memory runs out"
    return f"was killed by {name} (signal {-status}{hint if name == 'SIGKILL' else ''})"


class Process(Protocol):
    """It leads a process group of its own."""

    @property
    def pid(self) -> int: ...
    @property
    def stdin(self) -> IO[bytes] | None: ...
    @property
    def stdout(self) -> IO[bytes] | None: ...
    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...


def spawn(launch: Launch, log: Path) -> Process:
    with log.open("wb") as errors:
        return subprocess.Popen(
            launch.command,
            cwd=launch.folder,
            env=launch.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            **DETACHED,
        )


class Child:
    def __init__(
        self,
        launch: Launch,
        scratch: Scratch,
        fork: Callable[[Launch, Path], Process] | None = None,
    ) -> None:
        self.forked = fork is not None
        self._scratch = scratch
        self._log = scratch.folder() / "output"
        self._messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._log.touch()
        self._process = (fork or spawn)(launch, self._log)
        scratch.tell(f"+{self._process.pid}")
        assert self._process.stdin is not None
        self._input = self._process.stdin
        self._reader = threading.Thread(target=self._read, name="torchperf-child", daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                # A site hook may print before the child has taken its output over.
                if line.startswith(b'{"') and line.endswith(b"}\n"):
                    self._messages.put(line)
        self._messages.put(b"")

    def tell(self, message: Message) -> None:
        with contextlib.suppress(OSError):  # `hear` says how it died
            self._input.write(pack(message))
            self._input.flush()
        self._signal("SIGCONT")

    def hear(self, patience: Patience) -> Message:
        started = working = now = monotonic()
        used_s, status = 0.0, None
        while True:
            with contextlib.suppress(queue.Empty):
                if line := self._messages.get(timeout=_POLL_S):
                    return unpack(line)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = self._process.wait(_POLL_S)
            if status is not None:
                raise LostError(self, _ending(status))
            # Its workers may hold the pipe open. One more round collects its last words.
            status = self._process.poll()
            polled, now = now, monotonic()
            if now - polled > _SUSPENDED_S:
                started, working = started + now - polled, working + now - polled
            if now - working > patience.idle_s / 4:
                before_s, used_s = used_s, self._processor_time()
                if abs(used_s - before_s) > _WORKING_SHARE * (now - working):
                    working = now
            if now - started > patience.total_s or now - working > patience.idle_s:
                text = f"hung, and was stopped after {seconds(now - started)}"
                raise LostError(self, text, hung=True)

    def _processor_time(self) -> float:
        total = 0.0
        with contextlib.suppress(psutil.Error):
            top = psutil.Process(self._process.pid)
            for process in (top, *top.children(recursive=True)):
                total += sum(process.cpu_times()[:4])
        return total

    def pause(self) -> None:
        """Stop its spinning threads and prefetching workers too, until it is told something."""
        self._signal("SIGSTOP")

    def _signal(self, name: str) -> None:
        if CAN_PAUSE and sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, getattr(signal, name))

    def output(self) -> str:
        """The end of what it printed. After a crash, the top of the stack that Python dumped."""
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - 2**16))
            text = log.read().decode(errors="replace")
        _, crash, stack = text.rpartition("Fatal Python error")
        if not crash:
            return "\n".join(text.strip().splitlines()[-_LOG_LINES:])
        lines = (crash + stack).partition("Extension modules")[0].strip().splitlines()
        ours = [f"{os.sep}{name}{os.sep}" for name in ("_pytest", "pluggy", "pytest_torchperf")]
        theirs = [line for line in lines if not any(name in line for name in (*ours, "runpy"))]
        return "\n".join(theirs[:_LOG_LINES])

    def wait(self) -> None:
        """Give it time to leave by itself."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_FAREWELL_S)

    def close(self) -> None:
        """Kill it and all that it started."""
        if self._input.closed:
            return
        end_tree(self._process.pid)
        if not self.forked:  # after Ctrl-C, a warm parent may be in the middle of an answer
            self._process.wait()
        self._scratch.tell(f"-{self._process.pid}")
        with contextlib.suppress(OSError):
            self._input.close()
        self._reader.join(_POLL_S)
