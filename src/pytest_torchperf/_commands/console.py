"""What a command prints, and the statuses with which it ends."""

from __future__ import annotations

import os
import sys

from .._reports.text import for_terminal

FAILED, UNUSABLE = 1, 2


def say(text: str) -> None:
    """Letters that the output's encoding lacks are spelt out."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # a pager was left; Python would flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def refuse(error: Exception) -> int:
    """Tells why the command cannot do its work, and gives the status for that."""
    for line in str(error).split("\n"):
        print(for_terminal(f"torchperf: {line}"), file=sys.stderr)
    return UNUSABLE
