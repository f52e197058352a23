"""The unlabeled images and crops that pre-training samples from."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import make_image
from PIL import Image

from zoo import ZooError
from zoo.datasets.crop_pool import CropPool
from zoo.datasets.image_pool import ImageCache, ImagePool, sample_crop


def test_pool_splits_are_disjoint_and_exclude_duplicates(image_files):
    shutil.copy(image_files[0], "photos/copy.jpg")
    pool = ImagePool(Path("photos"), validation_fraction=1 / 3)
    train_ids = pool.get_ids("train")
    validation_ids = pool.get_ids("validation")
    assert (len(train_ids), len(validation_ids)) == (4, 2)
    assert sorted(train_ids + validation_ids) == list(pool.paths)


def test_cache_downscales_only_larger_images(image_files):
    assert ImageCache(image_files, short_side=65)[0].size == (75, 65)
    assert ImageCache(image_files, short_side=500)[0].size == (150, 130)


def test_crop_of_a_smaller_image_is_padded_by_reflection():
    image = make_image(3, 4)
    crop = sample_crop(image, 4, np.random.default_rng(0))
    np.testing.assert_array_equal(crop, np.asarray(image)[:, [0, 1, 2, 2]])


def test_only_training_crops_include_patterns(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(2):
        pixels = rng.integers(256, size=(288, 288, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(f"{index}.bmp")
    crop_pool = CropPool(ImagePool(tmp_path, validation_fraction=0.5), crop_count=120)
    assert len(crop_pool.load_crops("validation")) == 60
    assert len(crop_pool.load_crops("train")) == 63


def test_crop_pool_rejects_small_images(image_files):
    with pytest.raises(ZooError, match="at least 288 px per side"):
        CropPool(ImagePool(Path("photos"), validation_fraction=0.5), crop_count=12)
