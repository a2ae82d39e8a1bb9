"""Checkpoints as people save them: wrapped, sharded, and in forms that `load` does not read."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from pytest_torchperf._checks.judge import judge
from pytest_torchperf._measure.checkpoint import loading
from pytest_torchperf._measure.checkpoint.files import CheckpointError
from pytest_torchperf._model.observation import Observation
from pytest_torchperf._model.settings import Settings
from pytest_torchperf._probes.environment import environment


def net():
    return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))


def wrapped(model, prefix):
    for name in reversed(prefix.split(".")[:-1]):
        model = nn.ModuleDict({name: model})
    return model


def load(model, source, **options):
    loaded = loading.copy(model, loading.read(source), options)
    [judged] = judge(
        [Observation(loaded=loaded, name="load", kind="load", environment=environment({}))],
        Settings(),
    )
    return "\n".join(found.message for found in judged.findings)


def same(one, other):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("saved_as", "wanted_as", "said"),
    [
        ("module.", "", "without the prefix `module.`"),
        ("model._orig_mod.", "", "without the prefix `model._orig_mod.`"),
        ("", "_orig_mod.", "under the prefix `_orig_mod.`"),
        ("model.model.", "model.", "without the prefix `model.`"),
        ("module.", "_orig_mod.", "with `_orig_mod.` in place of the prefix `module.`"),
    ],
)
def test_a_wrappers_prefix_is_taken_with_a_note(saved_as, wanted_as, said, strict):
    saved, model = wrapped(net(), saved_as), wrapped(net(), wanted_as)
    assert said in load(model, {"state_dict": saved.state_dict()}, strict=strict)
    assert same(saved, model)


def test_names_that_fit_are_left_alone():
    saved, model = net(), net()
    both = {**saved.state_dict(), **wrapped(net(), "model.").state_dict()}
    assert load(model, both, strict=False) == ""
    assert same(saved, model)
    with pytest.raises(CheckpointError, match="Unexpected key"):
        load(model, both)


def test_a_models_own_hook_comes_before_a_prefix():
    def unwrap(_, weights, *__):
        weights.update({name[7:]: weights.pop(name) for name in list(weights)})

    saved, model = wrapped(net(), "module."), net()
    model.register_load_state_dict_pre_hook(unwrap)
    assert load(model, saved.state_dict()) == ""
    assert same(saved, model)


def test_a_misfit_under_a_prefix_names_the_weight():
    weights = wrapped(nn.Linear(3, 3), "module.").state_dict()
    with pytest.raises(CheckpointError, match=r"(?s)prefix `module.`, does not fit.*for weight"):
        load(nn.Linear(2, 2), weights)


def test_a_lenient_load_of_buffers_alone_matched_something():
    assert load(net(), {"1.running_mean": torch.ones(8)}, strict=False) == ""


def sharded(folder, weights, index, save):
    files = {name: f"part-{number % 3}" for number, name in enumerate(weights)}
    for file in set(files.values()):
        save({name: weights[name] for name in files if files[name] == file}, folder / file)
    (folder / index).write_text(json.dumps({"metadata": {}, "weight_map": files}))


@pytest.mark.parametrize("by_index", [False, True])
@pytest.mark.parametrize(
    ("index", "save"),
    [("model.safetensors.index.json", save_file), ("pytorch_model.bin.index.json", torch.save)],
)
def test_shards(tmp_path, index, save, by_index):
    saved, model = net(), net()
    sharded(tmp_path, saved.state_dict(), index, save)
    source = tmp_path / index if by_index else tmp_path
    assert load(model, source) == ""
    assert same(saved, model)
    assert sorted(loading.read(source).files) == sorted(tmp_path.glob("part-*"))
    (tmp_path / "part-1").unlink()
    with pytest.raises(FileNotFoundError, match="lacks 1 of its 3 shards, such as part-1"):
        load(model, source)


def test_a_folder_in_the_home_directory(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    saved, model = net(), net()
    torch.save({"lr": 0.1}, tmp_path / "training_args.bin")
    with pytest.raises(CheckpointError, match="name a file in it"):
        load(model, "~")
    save_file(saved.state_dict(), tmp_path / "model.safetensors")
    for source in ("~", Path("~/model.safetensors")):
        load(model, source)
        assert same(saved, model)


def scripted(path):
    """Has the parts by which torch tells a TorchScript archive."""
    torch.save({}, path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(archive.namelist()[0].partition("/")[0] + "/constants.pkl", b"")


def arrays(path):
    with path.open("wb") as file:
        np.savez(file, weight=np.ones(2))


def future_dtype(path):
    header = json.dumps({"w": {"dtype": "F3", "shape": [1], "data_offsets": [0, 1]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + b"\0")


def legacy(content, path, **options):
    torch.save(content, path, _use_new_zipfile_serialization=False, **options)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize(
    ("write", "said"),
    [
        (scripted, "TorchScript archive.*torch.jit.load"),
        (lambda path: torch.save({"best": np.float64(1)}, path), r"pickled code \(numpy"),
        (lambda path: legacy({"best": np.float64(1)}, path), r"pickled code \(numpy"),
        (lambda path: torch.save(net().state_dict(), path, pickle_protocol=5), "protocol 5"),
        (lambda path: legacy(net().state_dict(), path, pickle_protocol=4), "protocol 4"),
        (lambda path: path.write_bytes(pickle.dumps({"a": 1})), "not a checkpoint of torch.save"),
        (lambda path: path.write_bytes(b"GGUF" + bytes(60)), "not a checkpoint of torch.save"),
        (arrays, "torch.save did not write"),
        (future_dtype, "cannot be read by this safetensors"),
    ],
)
def test_a_sound_file_is_not_called_damaged(tmp_path, write, said):
    write(tmp_path / "w.pt")
    with pytest.raises(CheckpointError, match=said) as caught:
        loading.read(tmp_path / "w.pt")
    assert "truncated" not in str(caught.value)


def test_a_file_without_permission(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:  # root may read any file
        patch.setattr(Path, "open", refuse)
        with pytest.raises(CheckpointError, match="cannot be opened: Permission denied"):
            loading.read(tmp_path / "w.pt")


@pytest.mark.parametrize("save", [torch.save, legacy, save_file])
@pytest.mark.parametrize("share", [0.02, 0.3, 0.6, 0.9, 0.999])
def test_a_file_cut_anywhere_is_called_truncated(tmp_path, save, share):
    path = tmp_path / "w.pt"
    save(net().state_dict(), path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(CheckpointError, match=r"w\.pt is truncated or damaged"):
        loading.read(path)


def test_notes_and_sizes_reach_the_report(run):
    done = run("""
        import json
        from unittest import mock

        def renamed(prefix):
            return {prefix + name: value for name, value in net().state_dict().items()}

        def test_prefix(torchperf):
            torchperf.load(net(), renamed("module."))

        def test_lenient(torchperf):
            torchperf.load(net(), renamed("encoder."), strict=False)

        @pytest.mark.torchperf
        def test_watched():
            net().load_state_dict(renamed("module."), strict=False)

        @pytest.mark.torchperf
        def test_watched_in_parts():
            model = net()
            for part in (renamed("head."), renamed(""), renamed("tail.")):
                model.load_state_dict(part, strict=False)

        @pytest.mark.torchperf
        def test_mocked_size(tmp_path):
            torch.save(renamed(""), tmp_path / "w.pt")
            with mock.patch("os.path.getsize") as getsize:
                torch.load(tmp_path / "w.pt")
            getsize.assert_not_called()

        def test_shards(torchperf, tmp_path):
            weights = renamed("")
            for name, value in weights.items():
                torch.save({name: value}, tmp_path / name)
            total = sum(file.stat().st_size for file in tmp_path.iterdir())
            index = {"weight_map": {name: name for name in weights}}
            (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
            torchperf.load(net(), tmp_path)
            assert torchperf.results["load"].metrics["checkpoint_size"] == total
    """)
    done.result.assert_outcomes(passed=6)
    assert "without the prefix `module.`" in done.message("test_prefix", "copy_time")
    for test, name in (("test_lenient", "encoder.0.weight"), ("test_watched", "module.0.weight")):
        assert done.verdicts(test, "copy_time") == {"note"}
        assert "matched none" in done.message(test, "copy_time")
        assert name in done.message(test, "copy_time")
    assert not done.findings("test_watched_in_parts", "copy_time")
