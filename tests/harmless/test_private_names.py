"""A release of torch may drop any private name. That costs a metric, and never the test."""

import ast
import re
from pathlib import Path

import pytest

from pytest_torchperf._probes import torch_private
from pytest_torchperf._probes.devices.backends import Cuda
from pytest_torchperf._probes.devices.starting import Starts
from pytest_torchperf._probes.patching import Patch

SOURCE = Path(torch_private.__file__).parents[1]
TABLES = [each for each in vars(torch_private).values() if isinstance(each, torch_private.Names)]
PATHS = sorted(
    {path for table in TABLES for path in table.paths.values()}
    | {each.path for each in Patch if re.search(r"^torch.*[:.]_[a-z{B]", each.path)}
)
#: Only a GPU, a dry run, a process group, workers, sparse tensors or compiled code ask for these.
ELSEWHERE = {
    *torch_private.sparse.paths.values(),
    *torch_private.saving.paths.values(),
    *torch_private.gpu_kernels.paths.values(),
    *(Patch.ARCHIVE.path, Patch.REBUILD.path, Patch.FOREACH.path),
    *torch_private.distributed.paths.values(),
    *(torch_private.build.paths[name] for name in ("cudnn", "cudnn_is_on", "has_context")),
    *(Patch.RUNTIME.path, Patch.DRIVER.path, torch_private.training.paths["kept_iterator"]),
    *(Patch.COMPILED_CALL.path, torch_private.tree.paths["map_only"]),
}

REMOVAL = """
    import gc
    from pytest_torchperf._probes import torch_private

    @pytest.fixture(autouse=True, params=PATHS, ids=range(len(PATHS)))
    def without(request, monkeypatch):
        # torch needs most of them itself, so it is the plugin's look-up that goes astray.
        resolve, gone = torch_private.resolve, request.param
        astray = lambda path: resolve(path + "_gone" * (path == gone))
        monkeypatch.setattr(torch_private, "resolve", astray)
        for table in vars(torch_private).values():
            if isinstance(table, torch_private.Names):
                for name in table.paths.keys() & vars(table).keys():
                    monkeypatch.delitem(vars(table), name)
        patched = lambda: (dict(vars(nn.Module)), torch.Tensor.numpy, torch.load)
        before = patched()
        gc.freeze()  # each sweep looks through all objects, and need not see those of torch
        yield
        assert patched() == before
        assert torch._C._len_torch_dispatch_stack() == 0
"""
SAMPLES = """
    def normed():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))

    def train(model, batches):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        losses = []
        for x, y in batches:
            model.register_forward_hook(lambda *_: None).remove()
            losses.append(step(model, optimizer, x, y).item())
        return losses

    ROWS, X = data(6), torch.randn(4, 8)
    LOSSES, OUT = train(normed(), ROWS), normed()(X)
    compiled = torch.compile(lambda x: x + 1, backend="eager")
    compiled(X)

    @pytest.mark.torchperf
    def test_watched(tmp_path):
        torch.save(normed().state_dict(), tmp_path / "weights.pt")
        model = normed()
        model.load_state_dict(torch.load(tmp_path / "weights.pt"))
        model.load_state_dict({}, strict=False)
        assert train(model, ROWS) == LOSSES

    def test_fixture(torchperf):
        few = torchperf.using(calls=6)
        model = torchperf.construct(normed)
        assert torch.equal(few.forward(model, X), OUT)
        assert model[1].num_batches_tracked == 1
        with torch.inference_mode(), torch.autocast("cpu"):
            assert few.forward(torch.cdist, X, X).dtype == torch.float32
        assert train(normed(), torchperf.batches(ROWS)) == LOSSES
        with torchperf.phase("compiled"):
            assert torch.equal(compiled(X), X + 1)
        rows = few.sweep(model.eval(), lambda n: torch.ones(n, 8), [2], predict=[4])
        assert [row.error for row in rows] == [None, None]
        assert torchperf.load(model, {}, strict=False) is model

    @pytest.mark.torchperf(mode="warn")
    def test_wrong_size(torchperf):
        assert torchperf.sweep(normed(), lambda n: torch.ones(2, n), [3])[0].error
"""


@pytest.mark.plugin_errs
def test_each_name_can_go_without_harm_to_a_test(run):
    paths = [path for path in PATHS if path not in ELSEWHERE]
    done = run(f"\n    PATHS = {paths}" + REMOVAL + SAMPLES)
    done.result.assert_outcomes(passed=3 * len(paths))
    unreported = [
        path
        for number, path in enumerate(paths)
        if not any(
            "inconclusive" in done.verdicts(f"{test}[{number}]", "internal_error")
            for test in ("test_watched", "test_fixture")
        )
    ]
    assert not unreported


def test_the_names_that_show_a_gpus_start_are_missed_without_raising(monkeypatch):
    torch_private.MISSED.clear()
    resolve = torch_private.resolve
    gone = re.compile("_lazy_init|getDeviceCount|hasPrimaryContext")
    monkeypatch.setattr(
        torch_private, "resolve", lambda path: resolve(gone.sub(r"\g<0>_gone", path))
    )
    monkeypatch.setattr(Cuda, "running", lambda _: False)
    with Starts([Cuda()], print, print).watching():
        assert len(torch_private.MISSED) == 3


def test_no_private_name_of_torch_stands_anywhere_else():
    known = {word for path in PATHS for word in re.findall(r"\b_[A-Za-z]\w*", path)}
    found = []
    for file in sorted(set(SOURCE.rglob("*.py")) - {Path(torch_private.__file__)}):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Attribute | ast.Import | ast.ImportFrom):
                code = ast.unparse(node)
                private = re.match(r"(from |import )?(torch|nn|dist)\b.*[. ]_[A-Za-z]", code)
                on_other = getattr(node, "attr", "") in known and not code.startswith("self.")
                found += [f"{file.name}: {code}"] if private or on_other else []
            elif isinstance(node, ast.Constant) and node.value in known:
                found.append(f"{file.name}: {node.value}")
    # The one exception is on the path of every module call, and is checked beforehand.
    assert found == ["modules.py: module._call_impl"]


def test_importing_the_plugin_needs_none_of_them(pytester):
    script = pytester.makepyfile("""
        import importlib, pkgutil
        import pytest_torchperf
        from pytest_torchperf._probes import torch_private

        resolve = torch_private.resolve
        torch_private.resolve = lambda path: resolve(path + "_gone" * path.startswith("torch"))
        for each in pkgutil.walk_packages(pytest_torchperf.__path__, "pytest_torchperf."):
            if each.name.split(".")[1] in ("_probes", "_measure") or ".torchrun." in each.name:
                importlib.import_module(each.name)
    """)
    assert pytester.runpython(script).ret == 0
