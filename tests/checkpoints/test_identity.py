"""A run or a checkpoint is reused only if everything that determined it is unchanged."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import timm
from conftest import make_image
from safetensors.torch import save_file

import zoo

PLUGIN = """
import zoo
from torch import nn

@zoo.register("layers", "scaled")
class Scaled(nn.Module):
    def forward(self, graph, x):
        from helpers.constants import FACTOR
        return FACTOR * x
"""


@pytest.fixture
def unload_plugin(reset_plugins, monkeypatch):
    """Write plugin.py and its import, and yield a function that unloads both."""

    def unload_modules():
        reset_plugins()
        for name in ("helpers", "helpers.constants"):
            sys.modules.pop(name, None)

    Path("plugin.py").write_text(PLUGIN)
    Path("helpers").mkdir()
    Path("helpers/constants.py").write_text("FACTOR = 2\n")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield unload_modules
    unload_modules()


def read_results():
    return {file.name: file.read_bytes() for file in Path("out").glob("*.*") if file.is_file()}


@pytest.mark.parametrize(
    ("file", "new_source"),
    [("plugin.py", PLUGIN.replace("FACTOR * x", "-x")), ("helpers/constants.py", "FACTOR = -9")],
    ids=["plugin", "imported"],
)
def test_changed_plugin_code_invalidates_runs_and_checkpoints(
    file, new_source, unload_plugin, tiny_recipe, invoke_cli
):
    plugin_option = "--plugin=plugin.py"
    compare = ("compare", tiny_recipe, "model.layers=scaled", "--seeds=1", "--out=out")
    invoke_cli(*compare, plugin_option)
    original_results = read_results()
    (run_directory,) = Path("out").glob("runs/*/*")
    make_image().save("a.png")
    Path(file).write_text(new_source)
    unload_plugin()
    message = invoke_cli(*compare, plugin_option, status=2).stderr
    assert "the code of layers/scaled has changed" in message
    assert read_results() == original_results
    score = ("score", "a.png", "--checkpoint", run_directory, plugin_option)
    assert "layers/scaled has changed" in invoke_cli(*score, status=2).stderr
    invoke_cli(*compare, plugin_option, "--overwrite")
    assert read_results()["results.csv"] != original_results["results.csv"]
    assert "changed" not in invoke_cli(*score).stderr


def test_checkpoint_loads_after_an_edit_that_changes_no_score(
    unload_plugin, tiny_recipe, invoke_cli
):
    invoke_cli("train", tiny_recipe, "model.layers=scaled", "--out=a", "--plugin=plugin.py")
    make_image().save("a.png")
    Path("plugin.py").write_text(f"{PLUGIN}\n# A comment.")
    unload_plugin()
    result = invoke_cli("score", "a.png", "--checkpoint=a", "--plugin=plugin.py")
    assert "has changed" in result.stderr


def test_changed_precision_init_or_labels_invalidate_a_sweep(
    trained_run, tiny_recipe, writable_label_table, invoke_cli
):
    shutil.copytree(trained_run.directory, "start")
    compare = ("compare", tiny_recipe, "--seeds=1", "--out=out", "--precision=fp32")
    overrides = ("init=start", f"data.labels={writable_label_table}")

    def get_refusal(*options):
        original_results = read_results()
        message = invoke_cli(*compare, *overrides, *options, status=2).stderr
        assert read_results() == original_results
        return message

    invoke_cli(*compare, *overrides)
    assert "--precision was fp32, is bf16" in get_refusal("--precision=bf16")
    zoo.train(tiny_recipe, ["seed=5"], out="start", overwrite=True)
    assert "the init checkpoint has changed" in get_refusal()
    writable_label_table.write_text(writable_label_table.read_text().replace(".png,", ".png,1"))
    assert "scores or splits have changed" in get_refusal()


def test_changed_backbone_weights_file_invalidates_a_run(tiny_recipe, invoke_cli):
    train = ("train", tiny_recipe, "model.backbone.weights=w.safetensors", "--out=a", "--resume")
    save_file(timm.create_model("resnet10t").state_dict(), "w.safetensors")
    invoke_cli(*train)
    save_file(timm.create_model("resnet10t").state_dict(), "w.safetensors")
    assert "the weights file of backbone 0 has changed" in invoke_cli(*train, status=2).stderr


def test_predictions_are_paired_after_images_are_renamed(
    tiny_recipe, writable_label_table, invoke_cli
):
    table = writable_label_table
    compare = ("compare", tiny_recipe, f"data.labels={table}", "--vary=model.layers=gcn,mlp")
    invoke_cli(*compare, "--seeds=1")
    for file in table.parent.glob("*.png"):
        file.rename(file.with_name(file.name.replace("synthetic", "renamed")))
    table.write_text(table.read_text().replace("synthetic", "renamed"))
    rows = json.loads(invoke_cli(*compare, "--seeds=2", "--format=json").stdout)
    (row,) = [row for row in rows if (row["set"], row["variant"]) == ("test", "layers=mlp")]
    assert row["low"] < row["srcc_difference"] < row["high"]
