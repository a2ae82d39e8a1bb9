"""The child's end of the line to its parent: one JSON object a line, each way."""

from __future__ import annotations

import json
import os
from typing import Any

Message = dict[str, Any]


def pack(message: Message) -> bytes:
    # A test's `user_properties` may hold anything.
    return json.dumps(message, default=str).encode() + b"\n"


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

    def say(self, **message: Any) -> None:
        if not self.inherited:
            self._writer.write(pack(message))
            self._writer.flush()

    def hear(self) -> Message:
        if self.inherited:
            return {}
        line = self._reader.readline()
        if not line:
            os._exit(1)  # the parent is gone
        message: Message = json.loads(line)
        return message

    def ask(self, **message: Any) -> Message:
        self.say(**message)
        return self.hear()
