"""Where a child process starts. Imports are redirected before pytest loads any plugin."""

from __future__ import annotations

import atexit
import gc
import json
import os
import sys
from pathlib import Path

from .._children.orders import REDIRECT, Orders
from .against.redirect import Redirect


def _leave(ending: list[int], pid: int) -> None:
    """The next pair need not wait while torch is taken apart, module by module."""
    if ending and os.getpid() == pid:
        os._exit(ending[0])


def _main(redirect: Redirect | None) -> int:
    orders = Orders(*json.loads(Path(sys.argv[1]).read_bytes()))
    # `-m` put the working folder first, which the `pytest` script does not do.
    if sys.path[0] == os.getcwd() and sys.path[0] not in map(os.path.realpath, orders.path):
        del sys.path[0]
    sys.path += [entry for entry in orders.path if entry not in sys.path]
    sys.argv[:] = ["pytest", *orders.arguments]

    ending: list[int] = []
    if paired := orders.role == "paired":
        atexit.register(_leave, ending, os.getpid())  # the first, so it runs after all others
    gc.disable()  # until collection ends: importing torch makes much to scan and little garbage
    from .._children.link import Link

    link = Link()
    import pytest

    from .._children.messages import Collected
    from .against.side import PairedChild
    from .isolate.child import IsolatedChild

    plugin = PairedChild(link, orders, redirect) if paired else IsolatedChild(link, orders)
    ending.append(int(pytest.main(orders.arguments, plugins=[plugin])))
    # pytest stops at a conftest that it cannot import, as one may from another version.
    if not plugin.collected and (why := plugin.stray()):
        link.say(Collected([], {}, why))
    return ending[0]


# A worker that multiprocessing spawns imports this module under the second name.
if __name__ in ("__main__", "__mp_main__"):
    _redirect = None
    if _file := os.environ.get(REDIRECT):
        _redirect = Redirect(*json.loads(Path(_file).read_bytes()))
        _redirect.install()
    if __name__ == "__main__":
        sys.exit(_main(_redirect))
