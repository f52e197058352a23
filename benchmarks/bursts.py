"""Burst grouping on synthetic bursts of real images, and how often the sharp frame is chosen.

python benchmarks/bursts.py IMAGE_OR_DIRECTORY...

Each image gives four crops of 92 to 96% of its sides: one sharp, and the others with slight motion
or defocus blur. They are shuffled and have no capture time, so only their content can group them.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from common import report_metric
from PIL import Image, ImageFilter

import zoo
from zoo.io.images.formats import find_images
from zoo.io.images.loading import load_image

FRAME_COUNT = 4


def make_frame(pixels, rng, is_sharp):
    height, width = (np.array(pixels.shape[:2]) * rng.uniform(0.92, 0.96)).astype(int)
    motion_length = 0 if is_sharp or rng.random() < 0.5 else rng.integers(4, 10)
    top = rng.integers(max(1, pixels.shape[0] - height - 10))
    left = rng.integers(max(1, pixels.shape[1] - width - 10))
    angle = rng.uniform(0, np.pi)
    distances = np.linspace(-motion_length / 2, motion_length / 2, motion_length + 1)
    offsets = distances[:, None] * (np.sin(angle), np.cos(angle))
    total = np.zeros((height, width, 3), np.uint16)
    for y, x in (offsets + 5 + (top, left)).round().astype(int):
        total += pixels[y : y + height, x : x + width]
    image = Image.fromarray(((total + len(offsets) // 2) // len(offsets)).astype(np.uint8))
    if is_sharp or motion_length:
        return image
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.8, 1.6)))


def count_equal_pairs(labels):
    return sum(count * (count - 1) // 2 for count in Counter(labels).values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path)
    paths = list(find_images(parser.parse_args().photos))
    rng = np.random.default_rng(0)
    prefixes = iter(rng.permutation(FRAME_COUNT * len(paths)))
    with tempfile.TemporaryDirectory() as directory:
        for source, pixels in enumerate(map(load_image, paths)):
            for index in range(FRAME_COUNT):
                frame = make_frame(pixels, rng, is_sharp=index == 0)
                frame.save(f"{directory}/{next(prefixes)}-{source}-{index}.jpg", quality=92)
        rows = list(zoo.scan(directory, bursts=True))
    _, sources, indices = zip(*(Path(row["path"]).stem.split("-") for row in rows), strict=True)
    bursts = [row["burst"] for row in rows]
    true_positives = count_equal_pairs(zip(bursts, sources, strict=True))
    precision = true_positives / count_equal_pairs(bursts)
    recall = true_positives / count_equal_pairs(sources)
    best_count = sum(row["best"] for row, index in zip(rows, indices, strict=True) if index == "0")
    report_metric(f"{len(paths)} bursts: pair precision", 100 * precision, "%", minimum=95)
    report_metric("  pair recall", 100 * recall, "%", minimum=95)
    report_metric("  sharp frames marked as best", 100 * best_count / len(paths), "%", minimum=95)


if __name__ == "__main__":
    main()
