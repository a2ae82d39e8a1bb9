"""Where a child process starts. Imports are redirected before pytest loads any plugin."""

from __future__ import annotations

import atexit
import gc
import json
import os
import sys
from pathlib import Path

from .._children.link import Link
from .against.redirect import Redirect, from_environment


def _leave(ending: list[int], pid: int) -> None:
    """The next pair need not wait while torch is taken apart, module by module."""
    if ending and os.getpid() == pid:
        os._exit(ending[0])


def _main(redirect: Redirect | None) -> int:
    link = Link()
    orders = json.loads(Path(sys.argv[1]).read_text("utf-8"))
    # `-m` put the working folder first, which the `pytest` script does not do.
    if sys.path[0] == os.getcwd() and sys.path[0] not in map(os.path.realpath, orders["path"]):
        del sys.path[0]
    sys.path += [entry for entry in orders["path"] if entry not in sys.path]
    sys.argv[:] = ["pytest", *orders["arguments"]]

    ending: list[int] = []
    if orders["role"] == "paired":
        atexit.register(_leave, ending, os.getpid())  # the first, so it runs after all others
    gc.disable()  # until collection ends: importing torch makes much to scan and little garbage
    import pytest

    from .._children.child import IsolatedChild
    from .against.side import PairedChild

    kind = PairedChild if orders["role"] == "paired" else IsolatedChild
    plugin = kind(link, orders, redirect)
    ending.append(int(pytest.main(orders["arguments"], plugins=[plugin])))
    plugin.explain_early_end()
    return ending[0]


# A worker that multiprocessing spawns imports this module under the second name.
if __name__ in ("__main__", "__mp_main__"):
    _redirect = from_environment()
    if _redirect is not None:
        _redirect.install()
    if __name__ == "__main__":
        sys.exit(_main(_redirect))
