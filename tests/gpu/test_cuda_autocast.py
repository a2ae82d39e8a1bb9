"""Inspection leaves CUDA's autocast as it finds it."""

import pytest
import torch  # noqa: F401

pytestmark = pytest.mark.skipif("not torch.cuda.is_available()", reason="needs a CUDA device")


def test_inspected_calls_give_the_plain_results(run):
    done = run(
        """
        F = nn.functional

        @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
        @pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
        def test_autocast(torchperf, mode, dtype):
            x = torch.randn(2, 30, 8).cuda()
            front, cell = nn.Linear(8, 8).cuda(), nn.GRU(8, 8).cuda()
            layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).cuda().eval()

            def work():
                with mode(), torch.autocast("cuda", dtype):
                    return (
                        cell(front(x))[0],
                        layer(x),
                        torch.cdist(x, x),
                        torch.linalg.multi_dot([x[0], x[1].T, x[0]]),
                        F.scaled_dot_product_attention(x, x, x),
                        F.layer_norm(front(x), [8]),
                    )

            plain = work()
            torch.testing.assert_close(torchperf.using(calls=1).forward(work), plain)
            assert torchperf.results["forward"].metrics["ops"] > 0
        """,
        subprocess=True,
    )
    done.result.assert_outcomes(passed=6)
