"""The feature cache: its keys, its entries, and eviction."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import DETAIL_OVERRIDES, assert_same_weights, make_image

import zoo
from zoo.config.recipe import load_recipe
from zoo.datasets.loading import load_datasets
from zoo.features import patch_loader
from zoo.features.cache import CachedFeatureSource
from zoo.features.cache_storage import LruEvictor
from zoo.features.source import FeatureSource
from zoo.utils.hardware import Hardware


@pytest.fixture
def populate_cache(tiny_recipe, empty_cache):
    """A function that caches `count` images, and returns the source with its `requests`."""

    def populate(*overrides, precision="fp32", count=60):
        recipe = load_recipe(tiny_recipe, overrides)
        hardware = Hardware.select("cpu", precision)
        source = CachedFeatureSource(zoo.build(recipe).encoder, hardware, recipe.model)
        samples = load_datasets(recipe.data)[0].samples[:count]
        source.requests = [(sample, [0]) for sample in samples]
        source.populate_cache(source.requests)
        return source

    return populate


def test_changing_the_head_encodes_nothing(tiny_recipe, empty_cache):
    assert zoo.train(tiny_recipe).metrics["encoded_images"] == 60
    run = zoo.train(tiny_recipe, ["model.layers=gat", "seed=3", "loss=l1"])
    assert run.metrics["encoded_images"] == 0


def test_edited_image_with_unchanged_mtime_is_encoded_again(populate_cache, writable_label_table):
    override = f"data.labels={writable_label_table}"
    populate_cache(override)
    path = next(writable_label_table.parent.glob("*.png"))
    status = path.stat()
    make_image().save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert len(populate_cache(override).encoded_content_ids) == 1


@pytest.mark.parametrize(
    "override",
    [
        "model.sampler.size=48",
        "model.nodes=patch_mean",
        "model.backbone.stages=[0]",
        "model.reference_size=40",
    ],
)
def test_encoder_setting_is_part_of_the_key(populate_cache, override):
    populate_cache(count=2)
    assert len(populate_cache(override, count=2).encoded_content_ids) == 2


def test_precision_is_part_of_the_key(populate_cache):
    populate_cache(count=2)
    assert len(populate_cache(precision="bf16", count=2).encoded_content_ids) == 2


def test_weights_are_part_of_the_key(populate_cache, tiny_recipe):
    first = populate_cache(count=2)
    next(first.encoder.parameters()).data.add_(0.01)
    second = CachedFeatureSource(first.encoder, first.hardware, load_recipe(tiny_recipe).model)
    second.populate_cache(first.requests)
    assert len(second.encoded_content_ids) == 2


def test_cached_nodes_and_summary_equal_uncached_ones(label_table, empty_cache):
    recipe = load_recipe("uhd-fast", DETAIL_OVERRIDES | {"data.labels": label_table})
    encoder = zoo.build(recipe).encoder
    hardware = Hardware.select("cpu", "fp32")
    requests = [(sample, [0, 1, 2]) for sample in load_datasets(recipe.data)[0].samples[:2]]
    source = CachedFeatureSource(encoder, hardware, recipe.model)
    source.populate_cache(requests)
    expected = [vars(image) for image in FeatureSource(encoder, hardware).stream(requests)]
    assert expected[0]["features"].summary.shape == (3, encoder.layout.summary_width)
    assert expected[0]["features"].summary.any()
    for _ in ("from disk", "from memory"):
        actual = [vars(image) for image in source.stream(requests)]
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_jitter_differs_between_images_and_repeats_for_one(populate_cache):
    source = populate_cache("model.sampler.jitter=true", "model.sampler.size=16", count=2)
    first, second = (sample for sample, _ in source.requests)
    uncached = FeatureSource(source.encoder, source.hardware)
    images = list(uncached.stream((sample, [2]) for sample in (first, second, first)))
    assert torch.equal(images[0].boxes, images[2].boxes)
    assert not torch.equal(images[0].boxes, images[1].boxes)


def test_non_finite_features_are_not_cached(populate_cache, empty_cache):
    source = populate_cache(count=1)
    next(source.encoder.parameters()).data.fill_(torch.nan)
    ((sample, _),) = source.requests
    with pytest.raises(zoo.ZooError, match="features are not finite"):
        source.populate_cache([(sample, [1])])
    assert not list(empty_cache.glob("*/*-1.safetensors"))


def test_corrupt_entries_are_encoded_again(tiny_recipe, empty_cache):
    original = zoo.train(tiny_recipe, device="cpu")
    paths = sorted(empty_cache.glob("*/*-0.safetensors"))
    paths[0].write_bytes(b"")
    paths[1].write_bytes(paths[1].read_bytes()[:-9])
    content = bytearray(paths[2].read_bytes())
    content[-100] ^= 1
    paths[2].write_bytes(content)
    repaired = zoo.train(tiny_recipe, device="cpu")
    assert repaired.metrics["encoded_images"] == 3
    assert_same_weights(original, repaired)


def test_concurrent_runs_populate_the_cache(populate_cache, empty_cache):
    sources = [populate_cache(count=0), populate_cache(count=0)]
    reference = populate_cache()
    expected = [image.features for image in reference.stream(reference.requests)]
    for path in empty_cache.glob("*/*.safetensors"):
        path.unlink()
    with ThreadPoolExecutor(2) as pool:
        for images in pool.map(lambda source: list(source.stream(reference.requests)), sources):
            torch.testing.assert_close([image.features for image in images], expected)


def test_size_limit_evicts_old_entries_and_rejects_an_oversized_run(
    populate_cache, empty_cache, monkeypatch
):
    def measure_cache_size():
        return sum(path.stat().st_size for path in empty_cache.glob("*/*"))

    populate_cache()
    run_size = measure_cache_size()
    for path in empty_cache.glob("*/*"):
        os.utime(path, (1, 1))
    monkeypatch.setenv("ZOO_CACHE_GB", str(1.3 * run_size / 1e9))
    populate_cache("model.sampler.size=48")
    assert measure_cache_size() <= 1.3 * run_size
    assert not populate_cache("model.sampler.size=48").encoded_content_ids
    with pytest.raises(zoo.ZooError, match="ZOO_CACHE_GB"):
        populate_cache("model.sampler.rows=6")


def test_least_recently_used_entries_are_evicted_first(populate_cache, empty_cache, monkeypatch):
    source = populate_cache(count=4)
    paths = [
        next(empty_cache.glob(f"*/{sample.content_hash}-0.*")) for sample, _ in source.requests
    ]
    for mtime, path in enumerate(paths, 1):
        os.utime(path, (mtime, mtime))
    populate_cache(count=1)  # This makes the oldest entry the newest.
    monkeypatch.setenv("ZOO_CACHE_GB", str(3.5 * paths[0].stat().st_size / 1e9))
    LruEvictor().record_write(1)
    assert [path.exists() for path in paths] == [True, False, True, True]


def test_cache_info_and_clear(populate_cache, invoke_cli):
    populate_cache()
    (namespace,) = json.loads(invoke_cli("cache", "info", "--format=json").stdout)["settings"]
    assert (namespace["backbone"], namespace["files"]) == ("resnet10t", 60)
    invoke_cli("cache", "clear")
    assert json.loads(invoke_cli("cache", "info", "--format=json").stdout)["bytes"] == 0


def test_unrelated_files_survive_eviction_and_clearing(
    populate_cache, empty_cache, monkeypatch, invoke_cli
):
    populate_cache()
    (directory,) = empty_cache.iterdir()
    names = ("notes.txt", "mine/settings.json", "mine/a.safetensors", f"{directory.name}/notes.txt")
    for name in names:
        (empty_cache / name).parent.mkdir(exist_ok=True)
        (empty_cache / name).write_text("mine")
    for path in empty_cache.rglob("*"):
        os.utime(path, (1, 1))
    size = sum(path.stat().st_size for path in directory.iterdir())
    monkeypatch.setenv("ZOO_CACHE_GB", str(size / 1e9))
    populate_cache("model.sampler.size=48", count=40)
    assert len(list(directory.glob("*.safetensors"))) < 30
    invoke_cli("cache", "clear")
    remaining = {path.relative_to(empty_cache).as_posix() for path in empty_cache.rglob("*.*")}
    assert remaining == set(names)


def test_two_backbones_decode_each_image_once(populate_cache, monkeypatch):
    decoded_paths = []
    load_image = patch_loader.load_image

    def record_load(path):
        decoded_paths.append(path)
        return load_image(path)

    monkeypatch.setattr(patch_loader, "load_image", record_load)
    backbone = "{name: test_resnet, pretrained: false, frozen: true, stages: [%d]}"
    populate_cache(f"model.backbone=[{backbone % 0}, {backbone % 1}]", count=3)
    assert len(decoded_paths) == 3
