"""A comparison's outcome, kept on its test in whichever process runs that."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from ..._model.codec import decode

if TYPE_CHECKING:
    from .verdicts.outcome import Outcome

OUTCOME: pytest.StashKey[Outcome] = pytest.StashKey()


def adopt(item: pytest.Item, encoded: object) -> None:
    from .verdicts.outcome import Outcome

    item.stash[OUTCOME] = decode(Outcome, encoded)
