"""`checkpoint_size` of what a watched test or a phase saves."""

import sys

import pytest

SAVES = """
import io
pytestmark = pytest.mark.torchperf

def told(request, *files):
    request.config.rootpath.joinpath(request.node.name).write_text(
        str(sum(file.stat().st_size for file in files))
    )

def test_parts_add_up(tmp_path, request):
    torch.save(net().state_dict(), tmp_path / "net.pt")
    torch.save(obj=[{"moments": torch.ones(999)}], f=str(tmp_path / "optimizer.pt"))
    torch.save(torch.ones(9999), tmp_path / "data.pt")
    told(request, tmp_path / "net.pt", tmp_path / "optimizer.pt")

def test_versions_do_not(tmp_path, request):
    for width in (32, 256, 64):
        torch.save(net(width), tmp_path / f"{width}.pt")
    told(request, tmp_path / "256.pt")

def test_into_a_stream(tmp_path, request):
    stream = io.BytesIO()
    stream.write(bytes(5000))
    torch.save(net().state_dict(), stream)
    (tmp_path / "copy").write_bytes(stream.getvalue()[5000:])
    told(request, tmp_path / "copy")

def test_phase(torchperf, tmp_path, request):
    with torchperf.phase("save"):
        torch.save(net().state_dict(), tmp_path / "net.pt")
    torch.save(net(999).state_dict(), tmp_path / "later.pt")
    told(request, tmp_path / "net.pt")

def test_fails(tmp_path):
    with pytest.raises(RuntimeError):
        torch.save(net().state_dict(), tmp_path / "missing" / "net.pt")
"""
SAFETENSORS = """
def test_imported_late(tmp_path, request):
    from safetensors.torch import save_file
    save_file(net().state_dict(), tmp_path / "net.safetensors", metadata={"a": "b"})
    told(request, tmp_path / "net.safetensors")

def test_in_memory(tmp_path, request):
    from safetensors.torch import save
    (tmp_path / "copy").write_bytes(save(net().state_dict()))
    told(request, tmp_path / "copy")
"""


def assert_sizes(done, folder, tests):
    for test in tests:
        assert done.metrics(test, "save")["checkpoint_size"] == int((folder / test).read_text())


def test_the_size_is_that_of_the_files(run, pytester):
    done = run(SAVES)
    done.result.assert_outcomes(passed=5)
    assert_sizes(done, pytester.path, done.tests.keys() - {"test_fails"})
    assert "save" not in done.names("test_fails")


def test_safetensors(run, pytester, monkeypatch):
    pytest.importorskip("safetensors.torch")
    monkeypatch.delitem(sys.modules, "safetensors.torch")
    monkeypatch.delattr("safetensors.torch")
    done = run(SAVES + SAFETENSORS, "-k", "late or memory")
    assert_sizes(done, pytester.path, ["test_imported_late", "test_in_memory"])


def test_a_rise_names_the_tensors_that_came_along(run):
    source = """
        @pytest.mark.torchperf
        def test_a(tmp_path):
            state = {{"adapter": torch.ones(64), **{}}}
            torch.save(state, tmp_path / "net.pt")
    """
    run(source.format({}), "--torchperf-update")
    failed = run(source.format('{"base": torch.ones(2**18)}'))
    assert failed.outcome("test_a") == "failed"
    assert "`base` is new: +1 MiB" in failed.message("test_a", "checkpoint_size")


def test_a_rise_names_the_view_that_was_saved_whole(run):
    source = """
        @pytest.mark.torchperf
        def test_a(tmp_path):
            rows = torch.ones(1025, 256)[:1]{}
            torch.save((0.93, 7, {{"prompt": rows}}), tmp_path / "net.pt")
    """
    run(source.format(".clone()"), "--torchperf-update")
    message = run(source.format("")).message("test_a", "checkpoint_size")
    assert "`2.prompt` is a view that drags in 1 MiB" in message
    assert "clone()" in message
