"""A warm parent as pytest's process sees it: children are forked from it, libraries imported."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import monotonic, sleep
from typing import IO, Any

from .messages import Fork, Message, Preload, Preloaded, Reap
from .orders import MAIN, WARM
from .process import Child, Launch, LostError, Patience
from .scratch import Scratch

#: Elsewhere there is no fork, or the system's own libraries do not survive one.
CAN_FORK = sys.platform == "linux"
_PATIENCE = Patience(total_s=600.0, idle_s=120.0)
_POLL_S = 0.005


class WarmParent:
    def __init__(self, folder: Path, environment: Mapping[str, str], scratch: Scratch) -> None:
        self._environment = environment
        self._child = Child(Launch([*MAIN, WARM], folder, environment), scratch)
        self._unanswered = 0
        self._state = Preloaded(True, {})

    def preload(self, modules: Sequence[str], variables: Mapping[str, str | None]) -> None:
        """It imports them, with these variables set, while this process goes on."""
        self._child.tell(Preload(list(modules), dict(variables)))
        self._unanswered += 1

    def ready(self) -> Preloaded:
        while self._unanswered:
            answer = self._child.hear(_PATIENCE)
            assert isinstance(answer, Preloaded)
            self._state, self._unanswered = answer, self._unanswered - 1
        return self._state

    def ask(self, order: Message) -> Any:
        self.ready()
        self._child.tell(order)
        return self._child.hear(_PATIENCE)

    def fork(self, launch: Launch, log: Path) -> ForkedProcess:
        """As `spawn`, for a command that starts with `MAIN`."""
        own, wanted = self._environment, launch.environment
        variables = {
            key: wanted.get(key) for key in {*own, *wanted} if own.get(key) != wanted.get(key)
        }
        pipes = [log.with_name(name) for name in ("orders", "answers")]
        for pipe in pipes:
            os.mkfifo(pipe)
        # Opened in ways that do not wait for the other end.
        orders = os.fdopen(os.open(pipes[0], os.O_RDWR), "wb")
        answers = os.fdopen(os.open(pipes[1], os.O_RDONLY | os.O_NONBLOCK), "rb")
        streams = [*map(str, pipes), str(log)]
        order = Fork(list(launch.command[len(MAIN) :]), str(launch.folder), variables, streams)
        try:
            pid = self.ask(order).pid
        except BaseException:
            orders.close()
            answers.close()
            raise
        os.set_blocking(answers.fileno(), True)
        return ForkedProcess(self, pid, orders, answers)

    def close(self) -> None:
        self._child.close()


class ForkedProcess:
    """The part of `Popen` that a `Child` needs. Only the warm parent can learn how it ended."""

    def __init__(self, parent: WarmParent, pid: int, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self._parent, self.pid, self.stdin, self.stdout = parent, pid, stdin, stdout
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None:
            try:
                self.returncode = self._parent.ask(Reap(self.pid)).status
            except LostError:
                self.returncode = -signal.SIGHUP
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        started = monotonic()
        while (status := self.poll()) is None:
            if timeout is not None and monotonic() - started > timeout:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            sleep(_POLL_S)
        return status
