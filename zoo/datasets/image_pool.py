"""A directory of unlabeled images for pre-training, its validation split, and random crops."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from zoo.datasets.splits import split_randomly
from zoo.distortions.operations import rescale_image
from zoo.errors import ZooError
from zoo.io.hashing import hash_file
from zoo.io.images.formats import find_images
from zoo.io.images.loading import acquire_large_image_lock, load_image
from zoo.io.images.pillow import crop_image
from zoo.utils.parallel import map_in_threads
from zoo.utils.progress import track_progress

_MAX_CACHED_BYTES = 2 << 30
_BYTES_PER_PIXEL = 4  # Pillow pads RGB pixels to 32 bits.


class ImagePool:
    """The distinct images of a directory, split into `train` and `validation`.

    Args:
        directory: Searched recursively for images.
        validation_fraction: Fraction of the images in the `validation` split.

    Attributes:
        paths: Image files by content hash, sorted by the hash.

    Raises:
        ZooError: If `directory` has fewer than two distinct images.
    """

    def __init__(self, directory: Path, validation_fraction: float) -> None:
        paths = list(find_images([directory])) if directory.is_dir() else []
        self.paths = dict(sorted((hash_file(path), path) for path in paths))
        if len(self.paths) < 2:
            raise ZooError(
                "photos: expected a directory with at least 2 images, "
                f"got {len(self.paths)} in {directory}"
            )
        splits = split_randomly(list(self.paths), 0, validation_fraction, 0)
        self._splits = dict(zip(self.paths, splits, strict=True))

    def get_ids(self, split: str) -> list[str]:
        """Return the content hashes of the images in `split`."""
        return [content_hash for content_hash in self.paths if self._splits[content_hash] == split]

    def get_paths(self, split: str) -> list[Path]:
        """Return the files of the images in `split`."""
        return [self.paths[content_hash] for content_hash in self.get_ids(split)]


class ImageCache:
    """A sequence of decoded images, of which the first 2 GiB stay in memory.

    The constructor decodes every image, so that an unreadable file fails before training starts.
    Images beyond the memory limit are decoded again on every access.

    Args:
        paths: The image files.
        short_side: Larger images are downscaled to this short side, in pixels.
    """

    def __init__(self, paths: Sequence[Path], short_side: int) -> None:
        self.paths = paths
        self.short_side = short_side
        self._images: dict[int, Image.Image] = {}
        images = track_progress(
            map_in_threads(self._load_image, paths), len(paths), "Reading images"
        )
        total_bytes = 0
        for index, image in enumerate(images):
            total_bytes += _BYTES_PER_PIXEL * image.width * image.height
            if total_bytes <= _MAX_CACHED_BYTES:
                self._images[index] = image

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Image.Image:
        if index in self._images:
            return self._images[index]
        return self._load_image(self.paths[index])

    def sample_image(self, rng: np.random.Generator) -> Image.Image:
        """Return a uniformly sampled image."""
        return self[int(rng.integers(len(self)))]

    def _load_image(self, path: Path) -> Image.Image:
        with acquire_large_image_lock(path):
            image = Image.fromarray(load_image(path))
            return rescale_image(image, min(1, self.short_side / min(image.size)))


def sample_crop(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    """Sample a square crop of side `size`. A smaller `image` is padded by reflection."""
    left, top = (int(rng.integers(max(0, side - size) + 1)) for side in image.size)
    right = min(left + size, image.width)
    bottom = min(top + size, image.height)
    crop = crop_image(image, (left, top, right, bottom))
    if crop.size == (size, size):
        return crop
    padding = ((0, size - crop.height), (0, size - crop.width), (0, 0))
    return Image.fromarray(np.pad(np.asarray(crop), padding, "symmetric"))
