"""Undistorted crops of unlabeled images, held in memory as inputs to the camera pipeline."""

import numpy as np
from PIL import Image

from zoo.datasets.image_pool import ImagePool
from zoo.distortions.camera_pipeline import CROP_SIZE, sample_clean_crops
from zoo.distortions.patterns import make_pattern
from zoo.errors import ZooError, format_list
from zoo.io.images.loading import acquire_large_image_lock, load_image, read_image_size
from zoo.utils.parallel import map_in_threads
from zoo.utils.progress import track_progress

_MIN_IMAGE_SIDE = 2 * CROP_SIZE
# Patterns per training crop. They have flat colors and clean edges, which landscapes lack.
_PATTERN_RATIO = 0.05


class CropPool:
    """Samples sharp crops from the images of a pool.

    Args:
        pool: The images.
        crop_count: Approximate number of crops over all splits; at least 3 per image are tried.

    Raises:
        ZooError: If an image's short side is below `2 * CROP_SIZE`.
    """

    def __init__(self, pool: ImagePool, crop_count: int) -> None:
        small_paths = [
            path for path in pool.paths.values() if min(read_image_size(path)) < _MIN_IMAGE_SIDE
        ]
        if small_paths:
            raise ZooError(
                f"photos: images must be at least {_MIN_IMAGE_SIDE} px per side; "
                f"too small: {format_list(small_paths, 3)}"
            )
        self._pool = pool
        self._crops_per_image = max(3, crop_count // len(pool.paths))

    def load_crops(self, split: str) -> list[np.ndarray]:
        """Sample the crops of one split. They depend only on the images' content.

        Args:
            split: "train", which also gets generated patterns, or "validation".

        Returns:
            uint8 arrays of shape `[CROP_SIZE, CROP_SIZE, 3]`.

        Raises:
            ZooError: If the split's images have no sharp region.
        """
        content_hashes = self._pool.get_ids(split)
        crops_by_image = track_progress(
            map_in_threads(self._crop_image, content_hashes), len(content_hashes), "Reading images"
        )
        crops = [crop for image_crops in crops_by_image for crop in image_crops]
        if not crops:
            raise ZooError(
                f"photos: the images of split `{split}` have no sharp region to train on"
            )
        if split == "train":
            rng = np.random.default_rng(0)
            pattern_count = round(_PATTERN_RATIO * len(crops))
            crops += [np.asarray(make_pattern(CROP_SIZE, rng)) for _ in range(pattern_count)]
        return crops

    def _crop_image(self, content_hash: str) -> list[np.ndarray]:
        path = self._pool.paths[content_hash]
        rng = np.random.default_rng(int(content_hash, 16))
        with acquire_large_image_lock(path):
            image = Image.fromarray(load_image(path))
            return list(sample_clean_crops(image, self._crops_per_image, rng))
