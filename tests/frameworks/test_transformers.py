"""The marker on Hugging Face models, built from tiny configurations."""

import pytest

pytest.importorskip("accelerate")
transformers = pytest.importorskip("transformers")
# Loaded here, because pytester drops what an in-process run imports first.
LOADED = (transformers.GPT2LMHeadModel, transformers.Trainer)

SOURCE = """
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
pytestmark = pytest.mark.torchperf

def gpt():
    sizes = dict(vocab_size=2000, n_positions=128, n_embd=32, n_layer=2, n_head=2)
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))

def rows(count):
    return [{"input_ids": ids, "labels": ids} for ids in torch.randint(1, 2000, (count, 16))]

def fit(kind, folder, accumulate=1):
    arguments = TrainingArguments(
        folder, num_train_epochs=2, per_device_train_batch_size=2, per_device_eval_batch_size=2,
        gradient_accumulation_steps=accumulate, eval_strategy="epoch", save_strategy="no",
        logging_steps=10, report_to=[], disable_tqdm=True, use_cpu=True,
    )
    metric = lambda predictions: {"rows": len(predictions.predictions)}
    trainer = kind(
        gpt(), arguments, train_dataset=rows(28 * accumulate), eval_dataset=rows(50),
        compute_metrics=metric,
    )
    trainer.train()
"""


def test_healthy_use_passes(run):
    done = run(
        SOURCE
        + """
def test_keywords():
    ids = torch.randint(1, 2000, (2, 16))
    with torch.no_grad():
        gpt().eval()(input_ids=ids, attention_mask=torch.ones_like(ids))

def test_keywords_through_the_fixture(torchperf):
    with torch.no_grad():
        torchperf.forward(gpt().eval(), input_ids=torch.randint(1, 2000, (2, 16)))

def test_generate():
    gpt().eval().generate(torch.ones(32, 4).long(), max_new_tokens=60, min_new_tokens=60)

def test_sampling_through_the_fixture(torchperf):
    prompt = torch.ones(1, 4).long()
    torchperf.forward(gpt().eval().generate, prompt, max_new_tokens=4, do_sample=True)

def test_pretrained(tmp_path):
    gpt().save_pretrained(tmp_path)
    GPT2LMHeadModel.from_pretrained(tmp_path)(torch.ones(1, 4).long())

@pytest.mark.parametrize("accumulate", [1, 4])
def test_trainer(tmp_path, accumulate):
    fit(Trainer, tmp_path, accumulate)
"""
    )
    done.result.assert_outcomes(passed=7)
    assert [test for test in done.tests if done.findings(test, "measured")] == []
    assert sorted(done.names("test_trainer[4]")) == [
        "construct",
        "eval",
        "forward",
        "test",
        "train",
    ]
    one, four = (done.metrics(f"test_trainer[{n}]", "train")["flops"] for n in (1, 4))
    assert four == 4 * one
    assert "ram_growth" in done.metrics("test_generate", "eval")


def test_planted_leaks_are_named(run):
    done = run(
        SOURCE
        + """
class Logging(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **_):
        outputs = model(**inputs)
        if model.training:
            self.seen_losses = [*getattr(self, "seen_losses", ()), outputs.loss]
        return (outputs.loss, outputs) if return_outputs else outputs.loss

def test_trainer(tmp_path):
    fit(Logging, tmp_path)

def test_generate():
    model, captured = gpt().eval(), []
    model.lm_head.register_forward_hook(lambda _, __, logits: captured.append(logits))
    model.generate(torch.ones(32, 4).long(), max_new_tokens=60, min_new_tokens=60)

def test_keywords():
    model, answers = gpt().eval(), []
    with torch.no_grad():
        for _ in range(30):
            answers.append(model(input_ids=torch.ones(2, 16).long()))
"""
    )
    done.result.assert_outcomes(failed=3)
    assert ".seen_losses`" in done.message("test_trainer", "ram_growth")
    assert "`captured`" in done.message("test_generate", "ram_growth")
    assert "`answers`" in done.message("test_keywords", "ram_growth")


def test_decoding_by_hand_with_a_cache_is_no_leak(run):
    done = run(
        SOURCE
        + """
def test_it():
    model, ids, state = gpt().eval(), torch.ones(128, 1).long(), None
    with torch.no_grad():
        for _ in range(100):
            state = model(ids, past_key_values=state, use_cache=True).past_key_values
"""
    )
    assert done.verdicts("test_it", "ram_growth") == {"note"}
    assert "`state` (test_user.py, in test_it) is a KV" in done.message("test_it", "ram_growth")


@pytest.mark.parametrize("batches", [2, 3])
def test_a_short_evaluation_has_the_counts_of_one_batch(run, batches):
    source = SOURCE.replace("rows(50)", f"rows({2 * batches})")
    done = run(source + "def test_it(tmp_path): fit(Trainer, tmp_path)")
    flops = [done.metrics("test_it", name)["flops"] for name in ("eval", "forward")]
    assert flops[0] == pytest.approx(flops[1], rel=0.05)
