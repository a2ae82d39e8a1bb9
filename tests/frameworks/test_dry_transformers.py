"""Dry runs of Hugging Face models that this machine could not hold."""

import pytest

pytest.importorskip("accelerate")
transformers = pytest.importorskip("transformers")
# Loaded here, because pytester drops what an in-process run imports first.
LOADED = (transformers.LlamaForCausalLM, transformers.Trainer)

WIDTH, WORDS = 2**15, 2**10
#: The tied table, one layer's seven square matrices, and three norms.
WEIGHTS = WORDS * WIDTH + 7 * WIDTH**2 + 3 * WIDTH
SOURCE = f"""
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
pytestmark = pytest.mark.torchperf(dry_run=True)

def llama():
    config = LlamaConfig(
        vocab_size={WORDS}, hidden_size={WIDTH}, intermediate_size={WIDTH}, num_hidden_layers=1,
        num_attention_heads=256, tie_word_embeddings=True,
    )
    return LlamaForCausalLM(config).bfloat16()

def test_round_trip_and_generation(torchperf, tmp_path):
    llama().save_pretrained(tmp_path)
    model = torchperf.construct(LlamaForCausalLM.from_pretrained, tmp_path)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    ids, mask = torch.ones(2, 8).long(), torch.ones(2, 8).long()
    mask[1, :3] = 0
    with torch.no_grad():
        torchperf.forward(model, ids, attention_mask=mask)
    for sampled in (False, True):
        made = model.generate(ids, attention_mask=mask, max_new_tokens=3, do_sample=sampled)
        assert made.shape == (2, 11)

def test_trainer(tmp_path):
    arguments = TrainingArguments(
        tmp_path, max_steps=5, per_device_train_batch_size=2, gradient_accumulation_steps=2,
        save_strategy="no", logging_steps=2, report_to=[], disable_tqdm=True, use_cpu=True,
    )
    rows = [dict(input_ids=ids, labels=ids) for ids in torch.randint(1, 99, (20, 16))]
    Trainer(llama(), arguments, train_dataset=rows).train()
"""


def test_loading_generating_and_training(run):
    done = run(SOURCE)
    done.result.assert_outcomes(passed=2)
    served = done.metrics("test_round_trip_and_generation", "forward")
    assert served["model_memory"] == pytest.approx(2 * WEIGHTS, abs=2048)
    kinds = done.measurement("test_trainer", "train")["details"]["footprint"]["kinds"]
    assert kinds["gradients"] == 2 * WEIGHTS
    assert kinds["optimizer state"] == pytest.approx(4 * WEIGHTS, abs=2048)
