"""The child's end of the line to its parent."""

from __future__ import annotations

import os
from typing import Any

from .messages import Message, pack, unpack


class Link:
    """Takes over standard input and output, and leaves the test's own output to standard error."""

    def __init__(self) -> None:
        self._reader = os.fdopen(os.dup(0), "rb")
        self._writer = os.fdopen(os.dup(1), "wb")
        self._pid = os.getpid()
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    @property
    def inherited(self) -> bool:
        """This is a fork of the child, such as a loader's worker, and must stay off the line."""
        return os.getpid() != self._pid

    def say(self, message: Message) -> None:
        if not self.inherited:
            self._writer.write(pack(message))
            self._writer.flush()

    def ask(self, message: Message) -> Any:
        """Returns the answer that the message's class names."""
        if self.inherited:
            return None
        self.say(message)
        return self.hear()

    def hear(self) -> Any:
        line = self._reader.readline()
        if not line:
            os._exit(1)  # the parent is gone
        return unpack(line)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
