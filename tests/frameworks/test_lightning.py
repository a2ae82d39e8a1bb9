"""The marker on a Lightning `Trainer.fit` with torchmetrics."""

import pytest

pytest.importorskip("lightning")
pytest.importorskip("torchmetrics")

SOURCE = """
import lightning, torchmetrics
pytestmark = pytest.mark.torchperf

class Regressor(lightning.LightningModule):
    def __init__(self, leak=None):
        super().__init__()
        self.save_hyperparameters()
        self.net, self.step_outputs = net(outputs=4000), []
        self.error, self.rank = torchmetrics.MeanSquaredError(), torchmetrics.CatMetric()

    def training_step(self, batch, _):
        predicted = self.net(batch[0])[:, :1]
        loss = nn.functional.mse_loss(predicted, batch[1])
        self.error(predicted.contiguous(), batch[1])
        self.log_dict({"loss": loss, "error": self.error}, on_epoch=True)
        if self.hparams.leak == "graph":
            self.step_outputs.append(loss)
        return loss

    def validation_step(self, batch, _):
        self.rank.update(self.net(batch[0]))

    def on_validation_epoch_end(self):
        if self.hparams.leak != "metric":
            self.rank.reset()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

def fit(module, **options):
    trainer = lightning.Trainer(
        max_epochs=3, accelerator="cpu", logger=False, enable_checkpointing=False,
        enable_progress_bar=False, enable_model_summary=False, **options,
    )
    trainer.fit(module, data(32), data(24))

@pytest.mark.parametrize("accumulate", [1, 4])
def test_healthy(accumulate):
    fit(Regressor(), accumulate_grad_batches=accumulate)

@pytest.mark.parametrize("leak", ["graph", "metric"])
def test_leak(leak):
    fit(Regressor(leak))
"""


def test_healthy_fits_pass_and_leaks_are_named(run):
    done = run(SOURCE)
    assert [done.outcome(test) for test in done.tests] == ["passed", "passed", "failed", "failed"]
    assert [test for test in done.tests if done.findings(test, "measured")] == []
    assert {"train", "eval"} < set(done.names("test_healthy[4]"))
    one, four = (done.metrics(f"test_healthy[{n}]", "train")["flops"] for n in (1, 4))
    assert four == 4 * one
    assert "`module.step_outputs`" in done.message("test_leak[graph]", "ram_growth")
    assert "`module.rank.value`" in done.message("test_leak[metric]", "ram_growth")


def test_the_predictions_that_predict_returns_are_no_leak(run):
    done = run("""
        import lightning

        class Wide(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = net(outputs=2**14)

            def forward(self, batch):
                return self.net(batch[0])

        @pytest.mark.torchperf
        def test_it():
            trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
            assert len(trainer.predict(Wide(), data(40))) == 40
    """)
    assert done.verdicts("test_it", "ram_growth") == {"note"}
    assert "return_predictions=False" in done.message("test_it", "ram_growth")
