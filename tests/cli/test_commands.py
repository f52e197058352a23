"""The commands that list, show and copy resources, and the CLI's error handling."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import read_doc_example

from zoo.cli.descriptions import _format_type
from zoo.cli.output import print_text
from zoo.config.recipe import load_recipe


def test_help_and_list_import_neither_torch_nor_dgl():
    code = """
import sys
from zoo.cli import main
for command in "--help", "list":
    main([command], standalone_mode=False)
print({"torch", "dgl", "numpy"} & set(sys.modules))
"""
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert process.stdout.endswith("set()\n")
    assert "uhd-gcn" in process.stdout
    assert "hybrid_knn" in process.stdout


def test_list_filters_by_kind(invoke_cli):
    rows = json.loads(invoke_cli("list", "layer", "--format=json").stdout)
    assert {"gcn", "aga"} <= {row["name"] for row in rows}
    assert {row["kind"] for row in rows} == {"layers"}


def test_show_prints_component_options(invoke_cli):
    document = json.loads(invoke_cli("show", "gat", "--format=json").stdout)
    assert document["options"]["heads"]["default"] == 4
    assert "columns" in invoke_cli("show", "sampler/grid").stdout


def test_option_type_lists_bounds_and_alternatives():
    number = {"type": "number", "exclusiveMinimum": 0, "maximum": 1}
    schema = {"anyOf": [number, {"const": "auto"}, {"type": "null"}]}
    assert _format_type(schema) == "number, > 0, <= 1 or auto or null"


def test_piped_output_escapes_control_characters_except_in_data(capsysbinary):
    print_text("a\x07b", is_data=True)
    assert capsysbinary.readouterr().out == b"a\x07b\n"
    print_text("a\x07b")
    assert b"\x07" not in capsysbinary.readouterr().out


def test_show_applies_overrides_only_to_recipes(invoke_cli):
    assert "k: 7" in invoke_cli("show", "quickstart", "model.graph.k=7").stdout
    assert "only to recipes" in invoke_cli("show", "gat", "heads=2", status=2).stderr


def test_show_rejects_ambiguous_and_unknown_names(invoke_cli):
    assert "sampler/grid or graph/grid" in invoke_cli("show", "grid", status=2).stderr
    assert 'Did you mean "quickstart"' in invoke_cli("show", "quickstrat", status=2).stderr


def test_new_copies_a_recipe_without_replacing_a_file(invoke_cli):
    invoke_cli("new", "aga-iqa", "mine.yaml")
    assert load_recipe("mine.yaml") == load_recipe("aga-iqa")
    assert "already exists" in invoke_cli("new", "quickstart", "mine.yaml", status=2).stderr
    invoke_cli("new", "quickstart", "mine.yaml", "--overwrite")
    assert load_recipe("mine.yaml") == load_recipe("quickstart")


def test_missing_device_is_reported(tiny_recipe, invoke_cli):
    assert "no device" in invoke_cli("train", tiny_recipe, "--device=cuda:99", status=2).stderr


def test_plugin_loads_from_an_entry_point(reset_plugins, monkeypatch, invoke_cli):
    def list_layer_names():
        rows = json.loads(invoke_cli("list", "layers", "--format=json").stdout)
        return {row["name"] for row in rows}

    assert "tag" not in list_layer_names()
    Path("my_layer.py").write_text(read_doc_example("plugins.md", "# my_layer"))
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1")
    Path("mine-1.dist-info/entry_points.txt").write_text("[zoo.plugins]\nmine = my_layer")
    monkeypatch.syspath_prepend(Path.cwd())
    reset_plugins()
    assert "tag" in list_layer_names()


def make_training_raise(monkeypatch, error):
    def raise_error(*args, **kwargs):
        raise error

    monkeypatch.setattr("zoo.training.run.train", raise_error)


@pytest.mark.parametrize(
    ("error", "status", "expected_message"),
    [
        (KeyboardInterrupt(), 130, "Stopped. Add --resume to continue.\n"),
        (OSError(28, "No space left", "a.csv"), 2, "Error: a.csv: No space left\n"),
        (MemoryError(), 2, "Error: out of memory."),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), 2, "Error: out of memory."),
    ],
)
def test_user_error_is_reported_without_a_traceback(
    error, status, expected_message, monkeypatch, invoke_cli
):
    make_training_raise(monkeypatch, error)
    assert invoke_cli("train", "quickstart", status=status).stderr.startswith(expected_message)


def test_internal_error_propagates(monkeypatch, invoke_cli):
    make_training_raise(monkeypatch, RuntimeError("internal"))
    with pytest.raises(RuntimeError, match="internal"):
        invoke_cli("train", "quickstart")


def test_traceback_variable_propagates_a_user_error(monkeypatch, invoke_cli):
    make_training_raise(monkeypatch, MemoryError())
    monkeypatch.setenv("ZOO_TRACEBACK", "1")
    with pytest.raises(MemoryError):
        invoke_cli("train", "quickstart")
