"""`torchperf.generate` on hand-written loops and iterators."""

import pytest

MODELS = """
        import itertools

        PROMPT = torch.arange(6).repeat(2, 1)

        class Language(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed, self.head = nn.Embedding(50, 16), nn.Linear(16, 50)

            def forward(self, tokens):
                spend(0.01 * tokens.shape[1])
                return self.head(self.embed(tokens))[:, -1:]

            @torch.no_grad()
            def stream(self, tokens, count, cached=True, pick=lambda logits: logits.argmax(2)):
                fed = tokens
                for _ in range(count):
                    token = pick(self(fed))
                    spend(0.002)
                    fed = token if cached else torch.cat([fed, token], 1)
                    yield token

            def generate(self, *args, **kwargs):
                return torch.cat(list(self.stream(*args, **kwargs)), 1)
"""
TOKEN_FLOPS = 2 * 2 * 16 * 50


def test_every_form_gives_the_same_figures(run, spend):
    done = run(
        MODELS
        + """
        def test_method(torchperf):
            model = Language()
            made = torchperf.generate(model.generate, PROMPT, 5)
            assert torch.equal(made, model.generate(PROMPT, 5))

        def test_iterator(torchperf):
            assert len(torchperf.generate(Language().stream, PROMPT, 5)) == 5

        def test_loop_inside_a_module(torchperf):
            class Speaker(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.model = Language()
                def forward(self, prompt):
                    return self.model.generate(prompt, 5)
            torchperf.generate(Speaker(), PROMPT)

        def test_parts_called_one_by_one(torchperf):
            model, same = Language(), nn.Identity()
            @torch.no_grad()
            def speak(fed):
                for _ in range(5):
                    hidden = same(same(model.embed(fed)))
                    spend(0.01 * fed.shape[1] + 0.002)
                    fed = model.head(hidden)[:, -1:].argmax(2)
            torchperf.generate(speak, PROMPT)

        @pytest.mark.parametrize("form", ["wrapped", "in place", "later tokens"])
        def test_compiled(torchperf, form):
            torch.compiler.reset()
            model = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 50))
            first = later = torch.compile(model, backend="eager")
            if form == "in place":
                model.compile(backend="eager")
                first = later = model
            elif form == "later tokens":
                first, later = model, torch.compile(lambda fed: model(fed), backend="eager")
            @torch.no_grad()
            def speak(fed):
                for number in range(5):
                    logits = (later if number else first)(fed)
                    spend(0.01 * fed.shape[1] + 0.002)
                    fed = logits[:, -1:].argmax(2)
            torchperf.generate(speak, PROMPT)

        def test_slow_ending(torchperf):
            model = Language()
            torchperf.generate(lambda: (model.generate(PROMPT, 5), spend(0.5))[0])
        """
    )
    done.result.assert_outcomes(passed=8)
    for test in done.tests:
        prefill, decode = (done.metrics(test, name) for name in ("prefill", "decode"))
        times = prefill["time"], decode["time"], decode["p95"], decode["throughput"]
        assert times == pytest.approx((0.062, 0.012, 0.012, 2 / 0.012)), test
        assert (prefill["flops"], decode["flops"]) == (6 * TOKEN_FLOPS, TOKEN_FLOPS), test
        assert "throughput" not in prefill
    calls = [done.metrics("test_iterator", name)["python_calls"] for name in ("prefill", "decode")]
    assert calls[1] == pytest.approx(calls[0], rel=0.3)
    along = done.measurement("test_iterator", "decode")["details"]["tokens"]
    assert along == [[number, pytest.approx(0.012)] for number in (2, 3, 4, 5)]


def test_limits_name_the_part_and_its_cause(run, spend):
    done = run(
        MODELS
        + """
        def build_grammar():
            spend(0.2)

        def detokenize():
            spend(0.03)

        @pytest.mark.torchperf(
            max_time={"chat.prefill": "100ms"},
            max_p95={"chat.decode": "20ms"},
            min_throughput="100/s",
        )
        def test_both(torchperf):
            model = Language()
            def answer():
                build_grammar()
                for number, token in enumerate(model.stream(PROMPT, 9)):
                    yield token
                    if number % 4 == 0:
                        detokenize()
            torchperf.using(name="chat").generate(answer)
        """
    )
    late, uneven = done.message("test_both", "time"), done.message("test_both", "p95")
    assert "build_grammar" in late
    assert "detokenize" not in late
    assert "detokenize" in uneven
    assert "build_grammar" not in uneven
    assert "tokens were slow, one in every 4" in uneven
    assert done.verdicts("test_both", "throughput") == {"pass"}


def test_a_lost_or_copied_cache(run, spend, monkeypatch):
    source = (
        MODELS
        + """
        import os
        CHANGED = "CHANGED" in os.environ
        pytestmark = pytest.mark.torchperf(tolerance={"saved_time": None})

        def test_lost(torchperf):
            model = Language()
            torchperf.generate(lambda: model.generate(PROMPT, 6, cached=not CHANGED))

        @pytest.mark.torchperf(max_flops={"decode": 3200})
        def test_over_a_limit(torchperf):
            torchperf.generate(Language().generate, PROMPT, 6, cached=not CHANGED)

        def test_copied(torchperf):
            model = Language()
            def speak():
                cache = torch.zeros(2, 6, 512)
                for token in model.stream(PROMPT, 6):
                    yield token
                    if CHANGED:
                        cache = torch.cat([cache, cache[:, :1]], 1)
            torchperf.generate(speak)

        def test_sampled_to_its_end(torchperf):
            torch.manual_seed(3)
            model, lengths = Language(), set()
            def speak():
                tokens = model.stream(PROMPT, 50, pick=lambda _: torch.randint(8, (2, 1)))
                made = list(itertools.takewhile(lambda token: token[0] > 0, tokens))
                lengths.add(len(made))
            torchperf.generate(speak)
            assert len(lengths) == 1 and lengths.pop() > 1

        def test_longer(torchperf):
            torchperf.generate(Language().generate, PROMPT, 12 if CHANGED else 6, cached=False)
        """
    )
    first = run(source, "--torchperf-update")
    assert "cache" not in first.message("test_lost", "flops")
    monkeypatch.setenv("CHANGED", "1")
    done = run(source)
    done.result.assert_outcomes(passed=2, failed=3)
    over = next(f for f in done.findings("test_over_a_limit", "flops") if f["verdict"] == "fail")
    assert "no KV cache" in over["message"].splitlines()[1]
    # It is fed 7 to 11 tokens.
    assert done.metrics("test_lost", "decode")["flops"] == 9 * TOKEN_FLOPS
    failed = [f["message"] for f in done.findings("test_lost", "flops") if f["verdict"] == "fail"]
    assert len(failed) == 1
    assert failed[0].count("no KV cache: from 22,400 to 35,200 FLOPs") == 1
    assert "the cache is copied" in done.message("test_copied", "allocated")
    assert done.verdicts("test_sampled_to_its_end", "flops") == {"pass"}
    assert "not_comparable" in done.verdicts("test_longer", "flops")


def test_only_growth_between_generations_is_a_leak(run, spend):
    done = run(
        MODELS
        + """
        def speak(model, history):
            cache = []
            for token in model.stream(PROMPT, 30):
                cache.append(torch.ones(2**15))
            history.append(cache[:4])

        def test_cache(torchperf):
            model = Language()
            torchperf.generate(lambda: speak(model, []))

        def test_history(torchperf):
            torchperf.generate(speak, Language(), history=[])
        """
    )
    assert done.outcome("test_cache") == "passed"
    assert done.verdicts("test_cache", "ram_growth") == {"pass"}
    assert done.verdicts("test_history", "ram_growth") == {"fail"}
    assert "history" in done.message("test_history", "ram_growth")


def test_bad_input(run, spend, monkeypatch):
    monkeypatch.setattr("pytest_torchperf._measure.serving.tokens.MOST_ITEMS", 50)
    done = run(
        MODELS
        + """
        def test_one_token(torchperf):
            torchperf.generate(Language().generate, PROMPT, 1)

        def test_one_item(torchperf):
            torchperf.generate(Language().stream, PROMPT, 1)

        def test_no_model(torchperf):
            torchperf.generate(spend, 0.1)

        @pytest.mark.parametrize("_", [0, pytest.param(1, marks=pytest.mark.torchperf(mode="off"))])
        def test_endless(torchperf, _):
            with pytest.raises(ValueError, match="at its limit of 50 items"):
                torchperf.generate(itertools.count)

        def test_error_in_a_repeat(torchperf):
            model, counts = Language(), iter([3, None])
            with pytest.raises(TypeError) as caught:
                torchperf.generate(lambda: model.generate(PROMPT, next(counts)))
            assert "repeat 1" in caught.value.__notes__[0]

        @pytest.mark.torchperf(mode="off")
        def test_off(torchperf):
            runs = []
            assert torchperf.generate(lambda: runs.append(1) or iter("ab")) == ["a", "b"]
            assert runs == [1]
        """
    )
    done.result.assert_outcomes(passed=7)
    for test in ("test_one_token", "test_one_item"):
        assert done.names(test) == ["prefill"]
        assert done.metrics(test, "prefill")["time"] == pytest.approx(0.062)
        assert "made only one token" in done.message(test, "time")
    assert done.verdicts("test_no_model", "time") == {"inconclusive"}
    assert "a function that yields them" in done.message("test_no_model", "time")


def test_repeats_that_make_no_tokens_end_and_say_so(run, spend):
    done = run(
        MODELS
        + """
        import functools

        def test_cached(torchperf):
            torchperf.generate(functools.cache(Language().generate), PROMPT, 5)

        @pytest.mark.parametrize("calls", [3, 99])
        def test_used_up(torchperf, calls):
            tokens = Language().stream(PROMPT, 5)
            assert len(torchperf.using(calls=calls).generate(lambda: tokens)) == 5
        """
    )
    done.result.assert_outcomes(passed=3)
    for test in done.tests:
        assert "inconclusive" in done.verdicts(test, "time")
        assert "made 5 tokens, but its repeats did not" in done.message(test, "time")
