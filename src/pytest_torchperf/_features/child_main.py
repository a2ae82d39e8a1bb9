"""Where a child process starts. Imports are redirected before pytest loads any plugin."""

from __future__ import annotations

import atexit
import gc
import json
import os
import sys
from pathlib import Path

from .._children.orders import REDIRECT, SURVEY, TRACE, WARM, Orders
from .against.redirect import Redirect

#: The exit status of a side that has finished, by its process id.
_ENDING: dict[int, int] = {}


def _leave() -> None:
    """The next pair need not wait while torch is taken apart, module by module."""
    if os.getpid() in _ENDING:
        os._exit(_ENDING[os.getpid()])


def _be_forked() -> None:
    """This process is a warm parent, and only its children return."""
    # `-m` put the working folder first. It is the project's, and each child has its own.
    own = sys.path[0] == os.getcwd() and not getattr(sys.flags, "safe_path", False)
    del sys.path[:own]
    from .._children.forking import serve

    serve()
    sys.path[:0] = [os.getcwd()] * own


def _main(redirect: Redirect | None) -> int:
    orders = Orders(*json.loads(Path(sys.argv[1]).read_bytes()))
    # `-m` put the working folder first, which the `pytest` script does not do.
    if sys.path[0] == os.getcwd() and sys.path[0] not in map(os.path.realpath, orders.path):
        del sys.path[0]
    sys.path += [entry for entry in orders.path if entry not in sys.path]
    sys.argv[:] = ["pytest", *orders.arguments]

    gc.disable()  # until collection ends: importing torch makes much to scan and little garbage
    from .._children.link import Link

    link = Link()
    import pytest

    from .._children.messages import Collected
    from .against.side import PairedChild
    from .isolate.child import IsolatedChild

    if orders.role == "isolated":
        return int(pytest.main(orders.arguments, plugins=[IsolatedChild(link, orders)]))
    if changes := os.environ.pop(SURVEY, None):
        from .against.unchanged.reads import Reads
        from .against.unchanged.surveyor import Surveyor

        reads = Reads(*json.loads(Path(changes).read_bytes()))
        reads.install()
        plugin: PairedChild = Surveyor(link, orders, reads)
    elif os.environ.pop(TRACE, None):
        from .profile.child import TracedChild

        plugin = TracedChild(link, orders, redirect)
    else:
        plugin = PairedChild(link, orders, redirect)
    status = _ENDING[os.getpid()] = int(pytest.main(orders.arguments, plugins=[plugin]))
    # pytest stops at a conftest that it cannot import, as one may from another version.
    if not plugin.collected and (why := plugin.stray()):
        link.say(Collected([], {}, why))
    return status


# A worker that multiprocessing spawns imports this module under the second name.
if __name__ in ("__main__", "__mp_main__"):
    atexit.register(_leave)  # the first, so it runs after all others
    if _forked := __name__ == "__main__" and sys.argv[1] == WARM:
        _be_forked()
    _redirect = None
    if _file := os.environ.get(REDIRECT):
        _redirect = Redirect(*json.loads(Path(_file).read_bytes()))
        _redirect.install()
        if _forked:
            _redirect.trust_imported()
    if __name__ == "__main__":
        sys.exit(_main(_redirect))
