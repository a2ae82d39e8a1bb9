"""Run as a script: outlives a killed pytest just long enough to clear up after it.

It reads "+pid" and "-pid" lines. At "end", or when its input closes for whatever reason, it
kills the processes that are still listed and removes the folder given as its argument.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys


def end_tree(pid: int) -> None:
    """Kill a process that leads its own group, with everything it started."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
        else:
            os.killpg(pid, signal.SIGKILL)


def _serve(folder: str) -> None:
    running: set[int] = set()
    for line in sys.stdin:
        if line.strip() == "end":
            break
        (running.add if line.startswith("+") else running.discard)(int(line[1:]))
    for pid in running:
        end_tree(pid)
    for _ in range(3):  # a process that is still dying may write one more file
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
