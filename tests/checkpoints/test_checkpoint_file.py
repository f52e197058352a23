"""Reading, writing and verifying a checkpoint file."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import zoo
from zoo.checkpoints import catalog
from zoo.checkpoints.file import Checkpoint, compute_probe_scores
from zoo.io.hashing import hash_file


@pytest.fixture
def checkpoint(trained_run):
    return Checkpoint.read(trained_run.directory / "model.safetensors")


def test_new_checkpoint_records_the_current_release(checkpoint):
    assert checkpoint.metadata.release == zoo.__version__ == "0.2.0"


def test_earlier_checkpoint_keeps_its_release_through_a_round_trip():
    original = Checkpoint.read(catalog.resolve_checkpoint("gcn-clive"))
    original.save(Path("copy.safetensors"))
    copy = Checkpoint.read(Path("copy.safetensors"))
    assert copy.metadata.release == "0.1.0"
    assert (copy.metadata, copy.seen_hashes) == (original.metadata, original.seen_hashes)
    torch.testing.assert_close(copy.weights, original.weights, rtol=0, atol=0)


def test_seen_hashes_are_those_of_the_runs_splits(checkpoint, trained_run, label_table):
    lines = (trained_run.directory / "predictions.csv").read_text().splitlines()
    rows = [dict(zip(lines[0].split(","), line.split(","), strict=True)) for line in lines[1:]]
    for split in ("train", "validation"):
        names = [row["image"] for row in rows if row["split"] == split]
        assert names
        expected = {hash_file(label_table.parent / name) for name in names}
        assert checkpoint.seen_hashes[split] == expected


def test_saved_recipe_has_file_names_without_directories(checkpoint):
    recipe = checkpoint.recipe.model_copy(update={"init": "/home/user/runs/start"})
    replace(checkpoint, recipe=recipe).save(Path("copy.safetensors"))
    saved = Checkpoint.read(Path("copy.safetensors")).recipe
    assert (saved.init, saved.data.labels) == ("start", "labels.csv")


@pytest.mark.parametrize("fault", ["missing", "reshaped", "unexpected"])
def test_weights_that_do_not_fit_the_model_are_rejected(checkpoint, fault):
    weights = dict(checkpoint.weights)
    key = next(key for key in weights if key.startswith("head.") and weights[key].ndim == 2)
    if fault == "missing":
        del weights[key]
    elif fault == "reshaped":
        weights[key] = weights[key][1:]
    else:
        key = "head.unknown"
        weights[key] = torch.zeros(1)
    with pytest.raises(zoo.ZooError, match=f"do not fit the model: {key}$"):
        replace(checkpoint, weights=weights).load_model()


@pytest.mark.parametrize("stored_hash", ["0" * 64, "0" * 16], ids=["file", "format-1-tensors"])
def test_backbone_download_with_another_hash_is_rejected(stored_hash, tiny_recipe, mock_hub_file):
    run = zoo.train(tiny_recipe, ["model.backbone.pretrained=true", "train.epochs=1"])
    checkpoint = Checkpoint.read(run.directory / "model.safetensors")
    checkpoint.load_model()
    metadata = checkpoint.metadata.model_copy(update={"backbones": [stored_hash]})
    with pytest.raises(zoo.ZooError, match="not those that the checkpoint was trained on"):
        replace(checkpoint, metadata=metadata).load_model()


def test_catalog_file_with_another_hash_is_rejected(monkeypatch):
    monkeypatch.setattr(catalog, "read_catalog", lambda: {"gcn-clive": {"sha256": "0" * 64}})
    with pytest.raises(zoo.ZooError, match="does not match the catalog's SHA-256"):
        catalog.resolve_checkpoint("gcn-clive")


def test_pull_checks_the_hash_of_a_local_file(trained_run):
    with pytest.raises(zoo.ZooError, match=f"expected {'0' * 64}"):
        catalog.pull_checkpoint(str(trained_run.directory), sha256="0" * 64)


def test_pull_does_not_take_a_catalog_name(monkeypatch):
    monkeypatch.setattr(catalog, "download_url", lambda *args: pytest.fail("download started"))
    with pytest.raises(zoo.ZooError, match='the name "uhd-fast" is taken'):
        catalog.pull_checkpoint("http://localhost/uhd-fast.safetensors", sha256="0" * 64)


def test_backbone_is_downloaded_at_the_stored_revision(tiny_recipe, mock_hub_file, monkeypatch):
    run = zoo.train(tiny_recipe, ["model.backbone.pretrained=true", "train.epochs=1"])
    checkpoint = Checkpoint.read(run.directory / "model.safetensors")
    metadata = checkpoint.metadata.model_copy(update={"revisions": ["a" * 40]})
    download = Mock(return_value=mock_hub_file)
    monkeypatch.setattr("zoo.components.backbones.timm_models.download_hub_file", download)
    replace(checkpoint, metadata=metadata).load_model()
    assert download.call_args.kwargs["revision"] == "a" * 40


def test_probe_images_are_those_that_stored_scores_refer_to():
    model = Mock(device="cpu")
    compute_probe_scores(model)
    actual = [call.args[0] for call in model.eval().encoder.sample.call_args_list]
    y, x = np.mgrid[:300, :400]
    chirps = np.sin((x**2 + y**2 / 2) / np.array([300, 700, 1900])[:, None, None])
    expected = [(chirps + 1) / 2, ((chirps * y / 300 + 1) / 2).transpose(0, 2, 1)]
    for actual_image, expected_image in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_image, expected_image, atol=1e-4)
