"""`dry_run="cuda"` against what a real card allocates."""

from pathlib import Path

import pytest
import torch  # noqa: F401

pytestmark = pytest.mark.skipif("not torch.cuda.is_available()", reason="needs a CUDA device")

#: Each takes a few GB, beside which cuBLAS's workspaces are small.
MODELS = {
    "transformer": "models.transformer().bfloat16(), models.tokens((64, 4096)).bfloat16()",
    "resnet": "models.resnet(), torch.randn(128, 3, 224, 224)",
    "unet": "models.UNet(), torch.randn(16, 3, 512, 512)",
}


@pytest.mark.parametrize("name", MODELS)
def test_a_training_step_is_predicted_within_a_tenth(run, pytester, monkeypatch, name):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2] / "benchmarks"))
    done = run(
        f"""
        import pathlib, predicted_peaks as models

        def work():
            model, x = {MODELS[name]}
            return models.training(model.cuda()), x.cuda()

        @pytest.mark.torchperf(dry_run="cuda")
        def test_predicted(torchperf):
            torchperf.forward(*work())

        def test_real():
            train, x = work()
            train(x)
            torch.cuda.reset_peak_memory_stats()
            train(x)
            pathlib.Path("allocated").write_text(str(torch.cuda.max_memory_allocated()))
        """,
        subprocess=True,
    )
    done.result.assert_outcomes(passed=2)
    allocated = int((pytester.path / "allocated").read_text())
    predicted = done.metrics("test_predicted", "forward")["total_memory"]
    assert predicted == pytest.approx(allocated, rel=0.1)
