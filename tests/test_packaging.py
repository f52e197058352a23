"""The wheel, and the choice between the bundled DGL and an installed one."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from conftest import ROOT

import zoo
from zoo.dgl_finder import VENDOR_DIRECTORY


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The wheel, built from the sdist."""
    directory = tmp_path_factory.mktemp("dist")
    command = [sys.executable, "-m", "build", "--no-isolation", f"--outdir={directory}", ROOT]
    subprocess.run(command, check=True)
    (path,) = directory.glob("*.whl")
    return path


def run_python(code, *arguments, python_path=""):
    return subprocess.run(
        [sys.executable, "-c", code, *arguments],
        env=os.environ | {"PYTHONPATH": str(python_path)},
        capture_output=True,
        text=True,
        check=False,
    )


def test_wheel_bundles_resources_and_dgl_for_any_python(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert wheel.name.startswith(f"uhd_iqa_zoo-{zoo.__version__}-py3-none-")
    assert not wheel.name.endswith("-any.whl")
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"zoo"}
    for directory in ("registry", "recipes", "checkpoints"):
        files = [file for file in (ROOT / directory).rglob("*") if file.is_file()]
        assert {f"zoo/bundled/{file.relative_to(ROOT).as_posix()}" for file in files} <= names
    assert "zoo/_vendor/dgl/LICENSE" in names
    (library,) = (name for name in names if name.endswith((".so", ".dylib", ".dll", ".pyd")))
    assert Path(library).parent == Path("zoo/_vendor/dgl")


def test_wheel_trains_through_its_own_dgl_from_an_empty_directory(wheel, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    zipfile.ZipFile(wheel).extractall(site)
    code = f"import zoo.cli, dgl; assert dgl.__file__.startswith({str(site)!r}); zoo.cli.main()"
    arguments = ("train", "quickstart", "train.epochs=10", "--format=json", "--device=cpu")
    process = run_python(code, *arguments, python_path=site)
    assert process.returncode == 0, process.stderr
    metrics = json.loads(process.stdout)
    assert metrics["message_passing"] == ["dgl"]
    assert metrics["test"]["srcc"] > 0.8


def test_import_dgl_works_after_import_zoo_and_has_no_side_effects():
    Path("dgl").mkdir()  # A directory of that name is not a DGL.
    code = """
import sys, warnings
format_warning = warnings.formatwarning
import zoo
assert "torch" not in sys.modules
import dgl
from dgl.nn import GraphConv
import torch
graph = dgl.graph(([0, 1], [1, 0]))
convolution = GraphConv(1, 1, weight=False, bias=False)
assert warnings.formatwarning is format_warning
print(convolution(graph, torch.tensor([[2.0], [3.0]])).flatten().tolist())
"""
    process = run_python(code)
    assert (process.stdout, process.stderr) == ("[3.0, 2.0]\n", "")


def test_installed_dgl_takes_precedence_over_the_bundled_one(tmp_path):
    site = tmp_path / "site"
    shutil.copytree(VENDOR_DIRECTORY, site)
    process = run_python("from zoo.dgl import dgl; print(dgl.__file__)", python_path=site)
    assert Path(process.stdout.strip()) == site / "dgl/__init__.py", process.stderr


def test_broken_installed_dgl_gives_an_error_with_the_remedy(tmp_path):
    (tmp_path / "site/dgl").mkdir(parents=True)
    (tmp_path / "site/dgl/__init__.py").write_text("raise OSError('libcudart.so.11 is missing')")
    code = "import zoo.cli; zoo.cli.main()"
    process = run_python(code, "train", "quickstart", python_path=tmp_path / "site")
    assert process.returncode == 2
    assert "libcudart.so.11 is missing" in process.stderr
    assert "pip uninstall dgl" in process.stderr
    assert "Traceback" not in process.stderr


def test_citation_and_changelog_name_the_current_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == zoo.__version__
    assert f"\n## {zoo.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
