"""The modules that this process has imported."""

from __future__ import annotations

import sys
from collections.abc import Iterator


def module_files() -> Iterator[tuple[str, str]]:
    """The name and file of each that has one."""
    for name, module in list(sys.modules.items()):
        try:
            # Plain attribute access would wake lazy modules.
            file = object.__getattribute__(module, "__dict__").get("__file__")
        except AttributeError:
            continue
        if isinstance(file, str):
            yield name, file
