"""A rise in `checkpoint_size` names what was added, and not what was large all along."""

from dataclasses import replace

from baseline_samples import counted

from pytest_torchperf._checks.references.blame import blame
from pytest_torchperf._checks.references.checkpoint_parts import parts_of

LAYERS = {f"blocks.{n}.weight": 2**20 for n in range(12)}
MASKS = {f"blocks.{n}.mask": 2**16 for n in range(12)}
MANY = {f"layer{n}": 10_000 + n for n in range(40)}


def weighed(tensors, besides=0):
    snapshot = counted({"checkpoint_size": sum(tensors.values()) + besides})
    return replace(snapshot, work=None, checkpoint=parts_of(tensors.items()))


def blamed(before, after):
    return blame("checkpoint_size", before, after)[0]


def test_what_is_new_and_what_grew():
    before, after = LAYERS | {"head": 1024}, LAYERS | MASKS | {"head": 2**20 + 1024}
    assert blamed(weighed(before), weighed(after)) == [
        "`head`: +1 MiB (1 KiB -> 1 MiB)",
        "`blocks.N.mask` is new: +768 KiB",
    ]


def test_a_long_table_is_cut_without_blaming_what_it_left_out():
    assert len(parts_of(MANY.items())) == 17
    assert sum(parts_of(MANY.items()).values()) == sum(MANY.values())
    after = {name: held for name, held in MANY.items() if name not in ("layer38", "layer39")}
    expected = ["`blocks.N.mask` is new or has grown: 768 KiB"]
    assert blamed(weighed(MANY), weighed(after | MASKS)) == expected


def test_a_rise_that_no_part_explains():
    small = {f"bias{n}": 1024 for n in range(100)}
    assert "+100 KiB together" in blamed(weighed(MANY), weighed(MANY | small))[0]
    assert "other than named tensors" in blamed(weighed(MANY), weighed(MANY, besides=10**6))[0]


def test_an_entry_stored_without_its_parts():
    before = replace(weighed(LAYERS), checkpoint={})
    assert blamed(before, weighed(LAYERS | MASKS)) == [
        "What it held before was not stored. Its largest parts now:",
        "`blocks.N.weight` takes 12 MiB",
        "`blocks.N.mask` takes 768 KiB",
    ]


def test_against_a_baseline(run):
    source = """
        def test_load(torchperf, tmp_path):
            model = nn.Sequential(*[nn.Linear(64, 64) for _ in range(4)])
            for layer in model[:{}]:
                layer.register_buffer("table", torch.ones(1024))
            torch.save(model.state_dict(), tmp_path / "w.pt")
            torchperf.load(model, tmp_path / "w.pt")
    """
    run(source.format(0), "--torchperf-update").result.assert_outcomes(passed=1)
    message = run(source.format(4)).message("test_load", "checkpoint_size")
    assert "`N.table` is new: +16 KiB" in message
    assert "weight" not in message
