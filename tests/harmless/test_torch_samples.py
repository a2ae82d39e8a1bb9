"""An inspected call computes what a plain one does, on a seeded slice of torch's own samples."""

import shutil
from pathlib import Path


def test_operators_and_modules(pytester):
    shutil.copy(Path(__file__).with_name("differential.py"), pytester.path / "test_samples.py")
    result = pytester.runpytest_subprocess("-v")
    assert result.ret == 0
    result.stdout.fnmatch_lines(
        ["*test_operator?pinverse? PASSED*", "*test_module?nn_GRU* PASSED*"]
    )
