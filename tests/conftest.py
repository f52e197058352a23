"""Fixtures and helpers that several test packages share."""

import gc
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import load_file, save_file

import zoo
from zoo.components.structures import Nodes
from zoo.config import options, strict_yaml
from zoo.config.recipe import load_recipe
from zoo.datasets.synthetic import write_synthetic_dataset
from zoo.distortions.patterns import make_pattern
from zoo.plugins.loading import unload_plugins

ROOT = Path(__file__).parents[1]
TINY_OVERRIDES = {
    "model.sampler": {"size": 32, "columns": 3, "rows": 2},
    "model.projection.width": 16,
    "model.readout.hidden": 16,
    "model.graph.k": 2,
    "train.epochs": 2,
    "train.batch_size": 8,
}
DETAIL_OVERRIDES = {  # a small uhd-fast that downloads nothing
    "model.sampler.cells": 3,
    "model.nodes.cells": 3,
    "model.backbone": [
        {"name": "detail", "views": ["detail"], "frozen": True},
        {"name": "levels", "views": ["scene"], "frozen": True},
        {"name": "test_vit", "size": 48, "pretrained": False, "views": ["scene"], "frozen": True}
        | dict.fromkeys(("pooled", "subject", "summary"), True),
    ],
}
FINE_TUNING_OVERRIDES = [
    "model.backbone.frozen=false",
    "model.sampler.jitter=true",
    "train.batch_size=14",
]


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full garbage collection scans torch's modules.


def require_resource(is_available, description):
    """Skip a test whose model, program or sample file is missing. In CI, fail it."""
    if is_available:
        return
    if os.environ.get("CI"):
        pytest.fail(f"missing: {description}")
    pytest.skip(f"missing: {description}", allow_module_level=True)


def get_sample_path(name):
    path = ROOT.parent / "shared" / "data" / name
    require_resource(path.exists(), f"the sample data ../shared/data/{name}")
    return path


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["ZOO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _skip_run_report_rasterization(monkeypatch):
    """It takes a third of a tiny run. Session fixtures, such as `trained_run`, still rasterize."""
    monkeypatch.setattr("zoo.reports.run.encode_figure", lambda figure: b"")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "features"


@pytest.fixture(scope="session")
def label_table(tmp_path_factory):
    """The label table of 60 small synthetic images in 10 groups."""
    return write_synthetic_dataset(tmp_path_factory.mktemp("graded"), pattern_count=10, size=64)


@pytest.fixture
def writable_label_table(label_table, tmp_path):
    return shutil.copytree(label_table.parent, tmp_path / "data") / label_table.name


@pytest.fixture(scope="session")
def tiny_recipe(label_table):
    """A recipe file that trains in under a second."""
    path = label_table.parent / "tiny.yaml"
    recipe = {"extends": "quickstart", **TINY_OVERRIDES, "data.labels": label_table.name}
    path.write_text(strict_yaml.dump_yaml(recipe))
    return path


@pytest.fixture(scope="session")
def trained_run(tiny_recipe, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    return zoo.train(tiny_recipe, ["train.epochs=8"], out=directory, device="cpu")


@pytest.fixture(scope="session")
def detail_checkpoint(label_table, tmp_path_factory):
    """The path of a small checkpoint that provides details."""
    overrides = DETAIL_OVERRIDES | {"data.labels": label_table, "train.epochs": 1}
    run = zoo.train("uhd-fast", overrides, out=tmp_path_factory.mktemp("scene"), device="cpu")
    return Path(run) / "model.safetensors"


@pytest.fixture(scope="session")
def detail_scorer(detail_checkpoint):
    return zoo.load(detail_checkpoint, device="cpu")


@pytest.fixture
def image_files():
    """Six small JPEGs in photos/, of decreasing quality."""
    Path("photos").mkdir()
    for seed in range(6):
        make_image(150, 130, seed).save(f"photos/{seed}.jpg", quality=95 - 15 * seed)
    return sorted(Path("photos").iterdir())


@pytest.fixture
def mock_hub_file(tiny_recipe, tmp_path, monkeypatch):
    """The file that is returned in place of downloading the tiny recipe's backbone."""
    import timm

    path = tmp_path / "hub.safetensors"
    torch.manual_seed(0)
    backbone_name = load_recipe(tiny_recipe).model.backbone[0]["name"]
    save_file(timm.create_model(backbone_name).state_dict(), path)
    monkeypatch.setattr(
        "zoo.components.backbones.timm_models.download_hub_file", lambda *args, **kwargs: path
    )
    return path


@pytest.fixture
def reset_plugins(monkeypatch):
    """A function that unloads all plugins. It is also called after the test."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield unload_plugins
    unload_plugins()


@pytest.fixture
def invoke_cli():
    """A function that runs a command in this process, and asserts its exit status."""
    from zoo.cli import main

    def invoke_command(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke_command


def build_component(slot, name, *wiring, **component_options):
    spec = options.resolve_options(slot, {"name": name, **component_options}, slot)
    return options.build_component(slot, spec, *wiring)


def make_image(width=96, height=64, seed=0):
    pattern = make_pattern(max(width, height), np.random.default_rng(seed))
    return pattern.crop((0, 0, width, height))


def make_sharp_image(seed):
    """Return a 600 px image with detail everywhere."""
    tiles = [np.asarray(make_image(40, 40, 400 * seed + index)) for index in range(25)]
    mosaic = np.block([[[tiles[5 * row + column]] for column in range(5)] for row in range(5)])
    return Image.fromarray(np.tile(mosaic, (3, 3, 1)))


def make_noise_tensor(width, height, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, (3, height, width), dtype=torch.uint8, generator=generator)


def make_nodes(features, positions):
    """Return a padded batch from lists of [nodes, width] and [nodes, 2] tensors."""

    def pad_batch(tensors):
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True)

    valid = pad_batch([torch.ones(len(tensor), dtype=torch.bool) for tensor in features])
    valid_index = None if valid.all() else valid.flatten().nonzero()[:, 0]
    boxes = pad_batch(positions).repeat(1, 1, 2)
    view = torch.zeros_like(valid, dtype=torch.long)
    return Nodes(pad_batch(features), boxes, view, valid, torch.eye(len(features)), valid_index)


def make_grid_positions(columns, rows):
    cells = [((x + 0.5) / columns, (y + 0.5) / rows) for y in range(rows) for x in range(columns)]
    return torch.tensor(cells)


def load_weights(run):
    return load_file(Path(run) / "model.safetensors")


def assert_same_weights(first_run, second_run, tolerance=0.0):
    torch.testing.assert_close(
        load_weights(first_run), load_weights(second_run), rtol=0, atol=tolerance
    )


def read_doc_example(page, containing):
    """Return the first Python block of docs/`page` that contains the text `containing`."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return next(block for block in blocks if containing in block)
