"""`torchperf.generate` on Hugging Face's `generate`, in each of its forms."""

import pytest

pytest.importorskip("transformers")

SOURCE = """
    from transformers import CompileConfig, LlamaConfig, LlamaForCausalLM
    from transformers import T5Config, T5ForConditionalGeneration

    PROMPT = torch.arange(3, 19).reshape(2, 8)

    def llama():
        torch.manual_seed(0)
        sizes = dict(hidden_size=32, intermediate_size=64, num_attention_heads=2)
        config = LlamaConfig(vocab_size=64, num_hidden_layers=1, pad_token_id=0, **sizes)
        return LlamaForCausalLM(config).eval()

    def t5():
        torch.manual_seed(0)
        sizes = dict(d_model=32, d_kv=16, d_ff=64, num_layers=1, num_heads=2)
        config = T5Config(vocab_size=64, decoder_start_token_id=0, **sizes)
        return T5ForConditionalGeneration(config).eval()

    def check(torchperf, model, sequences=2, **options):
        options |= dict(max_new_tokens=6, min_new_tokens=6, return_dict_in_generate=True)
        torch.manual_seed(1)
        made = torchperf.using(calls=6).generate(model.generate, PROMPT, **options)
        torch.manual_seed(1)
        assert torch.equal(made.sequences, model.generate(PROMPT, **options).sequences)
        decode = torchperf.results["decode"].metrics
        assert decode["throughput"] * decode["time"] == pytest.approx(sequences)

    def test_greedy(torchperf):
        check(torchperf, llama())

    def test_sampled(torchperf):
        check(torchperf, llama(), 4, do_sample=True, num_return_sequences=2)

    def test_beams(torchperf):
        check(torchperf, llama(), num_beams=3)

    def test_static(torchperf):
        check(torchperf, llama(), cache_implementation="static")

    def test_no_cache(torchperf):
        check(torchperf, llama(), use_cache=False)

    def test_encoder_decoder(torchperf):
        check(torchperf, t5())

    def test_compiled_by_generate(torchperf):
        # What a static cache gets on a GPU: the prompt runs as it is, and later tokens compiled.
        config = CompileConfig(backend="eager", mode=None)
        config._compile_all_devices = True
        check(torchperf, llama(), cache_implementation="static", compile_config=config)
"""


def test_every_form(run):
    done = run(SOURCE)
    done.result.assert_outcomes(passed=7)
    flops = {}
    for test in done.tests:
        # The last token's time holds the end of `generate`, and is no sample.
        along = done.measurement(test, "decode")["details"]["tokens"]
        assert [number for number, _ in along] == [2, 3, 4, 5], test
        flops[test] = done.metrics(test, "decode")["flops"]
        assert ("no KV cache" in done.message(test, "flops")) == (test == "test_no_cache")
    assert flops["test_sampled"] == 2 * flops["test_greedy"]
    assert flops["test_beams"] == 3 * flops["test_greedy"]
    assert flops["test_compiled_by_generate"] == flops["test_static"]
    assert flops["test_no_cache"] > 8 * flops["test_greedy"]
    encoded = done.metrics("test_encoder_decoder", "prefill")["flops"]
    assert encoded > 5 * flops["test_encoder_decoder"]
