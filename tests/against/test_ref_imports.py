"""The ref's side imports the ref's code, or says why it cannot."""

import importlib
import json
import sys
from importlib.util import module_from_spec, spec_from_file_location

import pytest
from repos import write

from pytest_torchperf._children.launching import launch
from pytest_torchperf._features.against.redirect import Redirect


@pytest.fixture
def sides(tmp_path, monkeypatch):
    tree, root = tmp_path.resolve() / "tree", tmp_path.resolve() / "ref"
    for folder in (tree, root):
        names = [
            "src/shop/__init__.py",
            "src/shop/net.py",
            "src/shop_space/part.py",
            "src/shop_one.py",
        ]
        write(folder, dict.fromkeys(names, f"SIDE = {folder.name!r}"))
    write(tree, {"src/shop_new.py": "", ".venv/shop_tool.py": "SIDE = 'common'"})
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    changed = ["src/shop/net.py", "src/shop_one.py", "scripts/json.py"]
    yield tree, Redirect(str(tree), str(root), [".venv"], changed)
    for name in [name for name in sys.modules if name.startswith("shop")]:
        del sys.modules[name]


def side_of(name):
    return importlib.import_module(name).SIDE


@pytest.mark.parametrize("added", ["before", "after"])
def test_path_entries_lead_to_the_ref(sides, added):
    tree, redirect = sides
    sys.path += [str(tree / ".venv")] + [str(tree / "src")] * (added == "before")
    redirect.install()
    sys.path.insert(0, str(tree / "src") if added == "after" else "nowhere")
    assert [side_of(name) for name in ("shop", "shop.net", "shop_space.part")] == ["ref"] * 3
    assert side_of("shop_tool") == "common"
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("shop_new")
    assert redirect.stray() is None


def test_an_editable_finder_leads_to_the_ref(sides):
    tree, redirect = sides

    class Editable:
        @staticmethod
        def find_spec(name, path=None, target=None):
            if name == "shop":
                return spec_from_file_location(name, tree / "src/shop/__init__.py")

    sys.meta_path.append(Editable)
    redirect.install()
    assert [side_of("shop"), side_of("shop.net")] == ["ref", "ref"]
    assert redirect.stray() is None


def test_a_module_loaded_by_its_path_is_found_out(sides):
    tree, redirect = sides
    redirect.install()
    sys.modules["shop"] = module_from_spec(
        spec_from_file_location("shop", tree / "src/shop/net.py")
    )
    assert "`shop` from the working tree" in redirect.stray()


@pytest.mark.parametrize("name", ["shop.net", "shop_one"])
def test_an_installed_copy_is_found_out(sides, name):
    tree, redirect = sides
    names = ["shop/__init__.py", "shop/net.py", "shop_one.py"]
    write(tree.parent / "site", dict.fromkeys(names, "SIDE = 'tree'"))
    sys.path.append(str(tree.parent / "site"))
    redirect.install()
    assert side_of(name) == "tree"
    assert f"`{name}` from an installed copy" in redirect.stray()


def test_a_stale_installed_copy_is_found_out(sides):
    tree, redirect = sides
    write(tree.parent / "site", {"shop/__init__.py": "", "shop/net.py": "", "shop/gone.py": ""})
    sys.path.append(str(tree.parent / "site"))
    importlib.import_module("shop.net")
    assert "`shop.net` from an installed copy" in redirect.stray()


@pytest.mark.parametrize("others", [[], ["test_a.py"], ["test_a.py", "test_b.py", "decoder.py"]])
def test_a_folder_named_after_a_library_is_no_copy_of_it(sides, others):
    tree, other = sides
    files = [f"tests/json/{name}" for name in ("__init__.py", *others)]
    write(tree, dict.fromkeys(files, ""))
    assert Redirect(str(tree), str(other.root), [], files).stray() is None


@pytest.mark.parametrize("source", ["tree", "elsewhere"])
def test_a_copy_under_another_name_is_found_out_by_its_installers_record(sides, source):
    tree, redirect = sides
    files = {
        "shop_renamed/__init__.py": "",
        "shop_renamed/net.py": "SIDE = 'tree'",
        "shop-1.dist-info/RECORD": "shop_renamed/net.py,,",
        "shop-1.dist-info/direct_url.json": json.dumps({"url": tree.with_name(source).as_uri()}),
    }
    write(tree.parent / "site", files)
    sys.path.append(str(tree.parent / "site"))
    assert side_of("shop_renamed.net") == "tree"
    assert ("its own src/shop/net.py" in (redirect.stray() or "")) == (source == "tree")


def test_an_ignored_copy_in_the_tree_is_found_out(sides):
    tree, redirect = sides
    write(tree, {".venv/shop/__init__.py": "", ".venv/shop/net.py": "SIDE = 'tree'"})
    (redirect.root / ".venv").symlink_to(tree / ".venv")
    sys.path.append(str(redirect.root / ".venv"))
    redirect.install()
    assert side_of("shop.net") == "tree"
    assert "`shop.net` from an installed copy" in redirect.stray()


@pytest.mark.parametrize("installed", ["shop/net.yaml", "shop/other.yaml"])
def test_an_installed_copy_of_changed_package_data_is_found_out(sides, installed):
    tree, other = sides
    redirect = Redirect(str(tree), str(other.root), [], ["src/shop/net.yaml"])
    write(tree.parent / "site", {"shop/__init__.py": "SIDE = 'tree'", installed: ""})
    sys.path.append(str(tree.parent / "site"))
    assert side_of("shop") == "tree"
    assert ("its own src/shop/net.yaml" in (redirect.stray() or "")) == ("net" in installed)


def test_variables_that_name_tracked_paths_lead_to_the_ref(sides, pytester, tmp_path):
    tree, redirect = sides
    kept = {"DATA": str(tree / ".venv"), "NEW": str(tree / "src/shop_new.py"), "WORD": "src"}
    started = launch(
        pytester.parseconfig(),
        tmp_path,
        [],
        role="paired",
        environment={**kept, "PWD": str(tree), "CONFIG": str(tree / "src/shop_one.py")},
        options={},
        move=lambda path: redirect.moved(path) or path,
    )
    moved = {"PWD": str(redirect.root), "CONFIG": str(redirect.root / "src/shop_one.py")}
    assert started.environment == {**kept, **moved}
