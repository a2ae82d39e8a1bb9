"""The source line that is making a call."""

from __future__ import annotations

import os
import sys

from ..._model.mistakes import Origin
from ..operators.sites import site_of


def origin() -> Origin:
    site = site_of(sys._getframe(1))
    return tuple(f"{os.path.basename(file)}:{line}" for file, line in (site[:2], site[2:]) if file)
