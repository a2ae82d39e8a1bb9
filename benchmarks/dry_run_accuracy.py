"""What a dry run predicts, against the same work run for real.

usage: python benchmarks/dry_run_accuracy.py [WORD...]     (only models with one of the words)

It needs transformers and peft. Exits 1 unless `flops` and `model_memory` are equal, and
`total_memory` is within 3%, for every model that can be traced, of which there must be ten.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import peft
import predicted_peaks as plain
import pytest
import torch
import transformers as hf

TARGET, LEAST_MODELS = 0.03, 10
WORDS, BATCH, LENGTH = 1000, 2, 64
SIZES = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
DECODER = {**SIZES, "vocab_size": WORDS, "num_key_value_heads": 2}


def text():
    """The second row is padded."""
    ids, mask = torch.randint(3, WORDS, (BATCH, LENGTH)), torch.ones(BATCH, LENGTH).long()
    mask[1, -8:] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids}


def pictures():
    return {"pixel_values": torch.randn(BATCH, 3, 64, 64), "labels": torch.arange(BATCH)}


def speech():
    return {"input_features": torch.randn(BATCH, 80, 2 * LENGTH), "labels": text()["labels"]}


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER))


def lora():
    model = peft.get_peft_model(llama().bfloat16(), peft.LoraConfig(task_type="CAUSAL_LM"))
    model.gradient_checkpointing_enable({"use_reentrant": False})
    return model


def mixtral(**options):
    return hf.MixtralForCausalLM(hf.MixtralConfig(**DECODER, num_local_experts=4, **options))


def t5():
    sizes = {"d_model": 128, "d_kv": 32, "d_ff": 256, "num_layers": 2, "num_heads": 4}
    config = hf.T5Config(vocab_size=WORDS, **sizes, decoder_start_token_id=0)
    return hf.T5ForConditionalGeneration(config)


def whisper():
    sides = [f"{side}_{{}}" for side in ("encoder", "decoder")]
    each = {"layers": 2, "attention_heads": 4, "ffn_dim": 256}
    sizes = {side.format(name): value for side in sides for name, value in each.items()}
    tokens = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
    config = hf.WhisperConfig(
        vocab_size=WORDS, d_model=128, max_source_positions=LENGTH, **sizes, **tokens
    )
    return hf.WhisperForConditionalGeneration(config)


def gpt2():
    sizes = {"n_embd": 128, "n_layer": 2, "n_head": 4, "bos_token_id": 0, "eos_token_id": 0}
    return hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=WORDS, **sizes))


def classifier(name, **sizes):
    return hf.AutoModelForImageClassification.from_config(hf.AutoConfig.for_model(name, **sizes))


def mamba():
    return hf.MambaForCausalLM(
        hf.MambaConfig(vocab_size=WORDS, hidden_size=64, num_hidden_layers=1)
    )


STAGES = {"depths": [1, 1], "hidden_sizes": [32, 64]}
SWIN = {"image_size": 64, "embed_dim": 32, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}
MODELS = {
    "Llama": (llama, text),
    "Llama, LoRA, bfloat16, checkpointed": (lora, text),
    "GPT-2": (gpt2, text),
    "BERT": (lambda: hf.BertForMaskedLM(hf.BertConfig(vocab_size=WORDS, **SIZES)), text),
    "T5": (t5, text),
    "Mixtral": (mixtral, text),
    "Mixtral, a loop over experts": (partial(mixtral, experts_implementation="eager"), text),
    "Mamba": (mamba, text),
    "Whisper": (whisper, speech),
    "ViT": (partial(classifier, "vit", image_size=64, patch_size=8, **SIZES), pictures),
    "Swin": (partial(classifier, "swin", **SWIN), pictures),
    "ConvNeXt": (partial(classifier, "convnext", num_stages=2, **STAGES), pictures),
    "ResNet": (plain.resnet, partial(plain.image, 64)),
    "U-Net": (plain.UNet, partial(plain.image, 64)),
    "nn.TransformerEncoder": (plain.transformer, partial(plain.tokens, (BATCH, LENGTH))),
    "LSTM": (partial(torch.nn.LSTM, 128, 128, 2), partial(plain.tokens, (LENGTH, BATCH))),
}
KINDS = ("inference", "training")
RUNS = ["real", pytest.param("dry", marks=pytest.mark.torchperf(dry_run=True))]


def loss_of(model, given):
    if isinstance(given, dict):
        return model(**given).loss
    out = model(given)
    return (out[0] if isinstance(out, tuple) else out).square().mean()


@pytest.mark.torchperf(mode="warn")
@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("name", MODELS)
def test(torchperf, name, run):
    torch.manual_seed(0)
    model, given = (make() for make in MODELS[name])
    with torch.inference_mode():
        torchperf.using(name="inference", calls=3).forward(loss_of, model.eval(), given)
    optimizer = torch.optim.AdamW(p for p in model.train().parameters() if p.requires_grad)

    def step():
        loss = loss_of(model, given)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    torchperf.using(name="training", calls=3).forward(step)


def measured(names):
    """By model and run, its measurements by name."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pytest.ini").touch()
        tests = [f"{__file__}::test[{name}-{run}]" for name in names for run in ("real", "dry")]
        options = ["-c", f"{folder}/pytest.ini", "-q", "--tb=short", "-p", "no:cacheprovider"]
        pytest.main([*tests, *options, f"--torchperf-report-dir={folder}/report"])
        results = json.loads(Path(folder, "report", "results.json").read_text("utf-8"))
    return {
        each["id"].partition("[")[2][:-1]: {m["name"]: m for m in each["measurements"]}
        for each in results["tests"]
    }


def refusal(measurements):
    findings = (found for each in measurements.values() for found in each["findings"])
    stops = (f["message"] for f in findings if (f["metric"], f["verdict"]) == ("measured", "fail"))
    return " ".join(next(stops, "").split("\n")[:2])


def main(words):
    names = [name for name in MODELS if not words or any(word in name for word in words)]
    found, held, traced = measured(names), [], 0
    print(f"\ntorch {torch.__version__}, transformers {hf.__version__}")
    print("| Model | Work | `flops` | `model_memory` | `total_memory`, MB | Predicted |")
    print("|---|---|---|---|---|---|")
    for name in names:
        if why := refusal(found[f"{name}-dry"]):
            print(f"| {name} | | | | | {why} |")
            continue
        traced += 1
        for kind in KINDS:
            real, dry = (
                found[f"{name}-{run}"].get(kind, {}).get("metrics", {}) for run in ("real", "dry")
            )
            if "flops" not in real or "flops" not in dry:
                print(f"| {name} | {kind} | | | | it raised |")
                held.append(False)
                continue
            same = [
                "equal" if dry[key] == real[key] else f"{dry[key]:,} for {real[key]:,}"
                for key in ("flops", "model_memory")
            ]
            error = dry["total_memory"] / real["total_memory"] - 1
            cells = (name, kind, *same, f"{real['total_memory'] / 1e6:.1f}", f"{error:+.1%}")
            print(f"| {' | '.join(cells)} |")
            held.append(set(same) == {"equal"} and abs(error) <= TARGET)
    return 0 if held and all(held) and (words or traced >= LEAST_MODELS) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
