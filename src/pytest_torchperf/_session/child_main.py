"""Where a child process starts. Imports are redirected before pytest loads any plugin."""

from __future__ import annotations

import gc
import json
import os
import sys
from pathlib import Path

from .._compare.link import Link
from .._compare.redirect import Redirect, from_environment


def _main(redirect: Redirect | None) -> int:
    link = Link()
    orders = json.loads(Path(sys.argv[1]).read_text("utf-8"))
    # `-m` put the working folder first, which the `pytest` script does not do.
    if sys.path[0] == os.getcwd() and sys.path[0] not in map(os.path.realpath, orders["path"]):
        del sys.path[0]
    sys.path += [entry for entry in orders["path"] if entry not in sys.path]
    sys.argv[:] = ["pytest", *orders["arguments"]]

    gc.disable()  # until collection ends: importing torch makes much to scan and little garbage
    import pytest

    from .child import IsolatedChild
    from .child_paired import PairedChild

    kind = PairedChild if orders["role"] == "paired" else IsolatedChild
    return int(pytest.main(orders["arguments"], plugins=[kind(link, orders, redirect)]))


# A worker that multiprocessing spawns imports this module under the second name.
if __name__ in ("__main__", "__mp_main__"):
    _redirect = from_environment()
    if _redirect is not None:
        _redirect.install()
    if __name__ == "__main__":
        sys.exit(_main(_redirect))
