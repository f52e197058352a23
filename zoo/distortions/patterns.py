"""Generated undistorted images."""

import numpy as np
from PIL import Image, ImageDraw

_DISC_COUNT = 400


def make_pattern(size: int, rng: np.random.Generator) -> Image.Image:
    """Draw overlapping discs of many sizes, which have the edges and spectrum of a photograph.

    Args:
        size: Side of the image, in pixels.
        rng: Source of the discs' radii, colors and positions.

    Returns:
        A square RGB image, antialiased by drawing it at twice its size.
    """
    image = Image.new("RGB", (2 * size, 2 * size), "gray")
    draw = ImageDraw.Draw(image)
    radii = size / 24 / rng.uniform(0.003, 1, _DISC_COUNT) ** 0.5
    for radius in np.sort(radii)[::-1]:
        color = rng.integers(20, 176) + rng.integers(0, 60, 3)
        center = rng.uniform(0, 2 * size, 2)
        draw.circle(center.tolist(), radius, tuple(color.tolist()))
    return image.reduce(2)
