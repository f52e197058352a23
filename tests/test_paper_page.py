"""The commands of docs/uhd-iqa.md, checked against a mock of UHD-IQA's layout."""

import re
from pathlib import Path

import pytest
import torch
from conftest import ROOT, make_image

from zoo.cli import main
from zoo.config.pretraining import load_pretraining_recipe
from zoo.sweeps.rows import plan_rows
from zoo.sweeps.specification import load_specification

PAGE = (ROOT / "docs/uhd-iqa.md").read_text()
COMMANDS = [line.split() for line in re.findall(r"^    zoo (.*)", PAGE, re.MULTILINE)]
COMPARE_COMMANDS = {
    command[1]: command
    for command in COMMANDS
    if command[0] == "compare" and "data.root=UHD-IQA" in command
}
SMALL_MODEL_OVERRIDES = (
    "model.backbone=test_resnet",
    "model.backbone.pretrained=false",
    "model.backbone.stages=[0]",
    "model.backbone.frozen=true",
    "model.sampler.size=16",
    "model.projection.width=8",
    "model.layers.depth=1",
    "model.mirror=false",
    "train.copies=1",
    "train.epochs=1",
)


@pytest.fixture(autouse=True)
def _mock_dataset():
    rows = ["image_name,quality_mos,set,subset"]
    for index, split in enumerate(3 * ["training", "validation", "test"]):
        Path("UHD-IQA", split).mkdir(parents=True, exist_ok=True)
        make_image(seed=index).save(f"UHD-IQA/{split}/{index}.jpg")
        rows.append(f"{index}.jpg,0.{index + 1},{split},")
    Path("UHD-IQA/uhd-iqa-metadata.csv").write_text("\n".join(rows))


def test_data_check_counts_the_official_splits(invoke_cli):
    assert "3 train, 3 validation, 3 test" in invoke_cli(*COMMANDS[0]).stdout


def test_table_2_uses_the_weights_that_the_pretraining_commands_write():
    """A dry run would download every backbone, so this only plans the variants."""
    pretrained_weights = set()
    for command in COMMANDS:
        if command[0] == "pretrain":
            _, recipe, photos_override, _, directory = command
            backbone = load_pretraining_recipe(recipe, [photos_override]).backbone["name"]
            pretrained_weights.add((backbone, Path(directory, "weights.safetensors").resolve()))
    arguments = COMPARE_COMMANDS["uhd-systems"][1:]
    parameters = main.commands["compare"].make_context("compare", arguments).params
    sweep, *overrides = parameters["arguments"]
    columns = parameters["columns"].split(",")
    with torch.device("meta"):
        variants = plan_rows(load_specification([sweep], overrides, columns=columns))
    required_weights = {
        (backbone["name"], Path(backbone["weights"]).resolve())
        for variant in variants
        for backbone in variant.recipe.model.backbone
        if backbone.get("weights")
    }
    assert required_weights == pretrained_weights
    assert len(pretrained_weights) == 4
    assert len(variants) == 12
    assert {variant.recipe.data.name for variant in variants} == {"uhd-iqa"}


@pytest.mark.parametrize(
    ("sweep", "title"),
    [
        ("grid-size", "Table 3"),
        ("loss-weights", "Table 4"),
        ("spatial-weight", "Table 5"),
        ("neighbours", "Figure 3"),
    ],
)
def test_ablation_has_the_documented_run_count(sweep, title, invoke_cli):
    run_count = re.search(rf"\| {title} \| (\d+) \|", PAGE)[1]
    result = invoke_cli(*COMPARE_COMMANDS[sweep], *SMALL_MODEL_OVERRIDES, "--dry-run")
    assert f"Runs to train: {run_count}." in result.stderr


def test_figure_3_is_written_to_the_documented_path(invoke_cli):
    invoke_cli(*COMPARE_COMMANDS["neighbours"], *SMALL_MODEL_OVERRIDES, "--vary=model.graph.k=4,24")
    assert Path(re.search(r"`(runs/\S+\.pdf)`", PAGE)[1]).read_bytes().startswith(b"%PDF")
