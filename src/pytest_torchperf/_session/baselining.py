import pytest


def register(config: pytest.Config) -> None:
    pass
