"""What an environment holds. Another interpreter runs this text, so it imports no sibling."""

from __future__ import annotations

import hashlib
import json
import platform
import re
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

MARK = "inventory: "


class Inventory(NamedTuple):
    #: By normalized name, Python itself included.
    versions: dict[str, str]
    #: Of the plugin's source, since two builds can bear one version. "" if it is not there.
    digest: str


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _digest() -> str:
    spec = find_spec("pytest_torchperf")
    if spec is None or spec.origin is None:
        return ""
    texts = (file.read_text("utf-8") for file in Path(spec.origin).parent.rglob("*.py"))
    return hashlib.sha256("".join(sorted(texts)).encode()).hexdigest()


def take() -> Inventory:
    versions = {"python": platform.python_version()}
    for found in (each.metadata for each in distributions()):
        if found and "Name" in found and "Version" in found:
            versions.setdefault(normalized(found["Name"]), found["Version"])
    return Inventory(versions, _digest())


if __name__ == "__main__":
    print(f"\n{MARK}{json.dumps(take())}")
