"""Pixel operations on 8-bit RGB images. Lengths are in pixels and intensities in 8-bit levels."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from PIL.Image import Resampling
from scipy import fft, ndimage

from zoo.io.images.pillow import crop_image, decode_rgb_image

WEBP_MAX_SIDE = 16383

# The quality setting at which each codec matches the PSNR of JPEG at `_JPEG_QUALITIES`.
_JPEG_QUALITIES = (3, 10, 20, 40, 60, 80, 95)
_EQUIVALENT_QUALITIES = {
    "WEBP": (0, 0, 6, 28, 52, 76, 94),
    "AVIF": (0, 12, 25, 39, 48, 62, 88),
}
_FASTEST_ENCODER_OPTIONS = {"WEBP": {"method": 0}, "AVIF": {"speed": 10, "max_threads": 1}}
_TRAJECTORY_SAMPLES = 256
_BLOCK_SIDE = 12


def to_image(values: np.ndarray) -> Image.Image:
    """Round and clip `values` of shape `[H, W]` or `[H, W, 3]` to an 8-bit image."""
    return Image.fromarray((values + 0.5).clip(0, 255).astype(np.uint8))


def interpolate_geometric(start: float, end: float, fraction: float) -> float:
    """Interpolate on a log scale, from `start` at `fraction` 0 to `end` at 1."""
    return float(start * (end / start) ** fraction)


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Sample a value between `low` and `high` whose logarithm is uniformly distributed."""
    return interpolate_geometric(low, high, rng.random())


# Blur


def make_gaussian_kernel(sigma: float) -> np.ndarray:
    """Return an unnormalized square Gaussian kernel, truncated just beyond `3 * sigma`."""
    offsets = np.arange(-int(3 * sigma) - 1, int(3 * sigma) + 2)
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    return np.outer(weights, weights)


def make_disc_kernel(radius: float) -> np.ndarray:
    """Return an unnormalized, antialiased disc: the point spread function of a defocused lens."""
    offsets = np.arange(-int(radius) - 1, int(radius) + 2)
    return (radius + 0.5 - np.hypot(offsets[:, None], offsets)).clip(0, 1)


def make_motion_kernel(length: float, angle: float, bend: float = 0.0) -> np.ndarray:
    """Return the unnormalized point spread function of a moving camera.

    Args:
        length: Length of the trajectory, in pixels.
        angle: Mean direction of the trajectory, in radians. 0 is horizontal.
        bend: Change of direction over the whole trajectory, in radians.

    Returns:
        A square kernel with an odd side, centered on the trajectory's centroid.
    """
    heading = angle + bend * np.linspace(-0.5, 0.5, _TRAJECTORY_SAMPLES)
    directions = np.stack([np.sin(heading), np.cos(heading)])
    trajectory = directions.cumsum(1) * length / _TRAJECTORY_SAMPLES
    bin_edges = np.arange(-int(length / 2) - 1.5, int(length / 2) + 2)
    rows, columns = trajectory - trajectory.mean(1, keepdims=True)
    return np.histogram2d(rows, columns, (bin_edges, bin_edges))[0]


def compute_kernel_variances(kernel: np.ndarray) -> np.ndarray:
    """Return the variances of `kernel` along its minor and major axes, in squared pixels."""
    coordinates = np.indices(kernel.shape).reshape(2, -1)
    return np.linalg.eigvalsh(np.cov(coordinates, aweights=kernel.ravel(), ddof=0)).clip(0)


def convolve_image(image: Image.Image, kernel: np.ndarray) -> Image.Image:
    """Convolve `image` with the normalized square `kernel`, replicating the edge pixels."""
    padding = len(kernel) // 2
    fft_shape = [
        fft.next_fast_len(side + 2 * padding, real=True) for side in (image.height, image.width)
    ]
    response = fft.rfft2((kernel / kernel.sum()).astype(np.float32), fft_shape)
    bands = []
    for band in image.split():
        padded = np.pad(np.asarray(band), padding, "edge").astype(np.float32)
        convolved = fft.irfft2(fft.rfft2(padded, fft_shape) * response, fft_shape)
        valid = convolved[2 * padding :, 2 * padding :]
        bands.append(to_image(valid[: image.height, : image.width]))
    return Image.merge(image.mode, bands)


def apply_gaussian_blur(image: Image.Image, sigma: float) -> Image.Image:
    """Blur `image` with Pillow's fast approximation of a Gaussian by repeated box filters."""
    return image.filter(ImageFilter.GaussianBlur(sigma))


def apply_exact_gaussian_blur(image: Image.Image, sigma: float) -> Image.Image:
    """Blur `image` with a sampled Gaussian kernel."""
    return convolve_image(image, make_gaussian_kernel(sigma))


def apply_box_blur(image: Image.Image, radius: float) -> Image.Image:
    """Average `image` over a square of side `2 * radius + 1`."""
    return image.filter(ImageFilter.BoxBlur(radius))


def apply_lens_blur(image: Image.Image, radius: float) -> Image.Image:
    """Average `image` over a disc of `radius`."""
    return convolve_image(image, make_disc_kernel(radius))


def apply_motion_blur(
    image: Image.Image,
    length: float,
    rng: np.random.Generator,
    angle: float | None = None,
    bend: float = 0.0,
) -> Image.Image:
    """Blur `image` as in `make_motion_kernel`. Without `angle`, sample one from `rng`."""
    if angle is None:
        angle = rng.uniform(0, np.pi)
    return convolve_image(image, make_motion_kernel(length, angle, bend))


def sharpen_image(image: Image.Image, amount: float, radius: float = 2) -> Image.Image:
    """Apply an unsharp mask. An `amount` of 1 doubles the detail finer than `radius`."""
    return image.filter(ImageFilter.UnsharpMask(radius, round(100 * amount), 0))


def smear_texture(image: Image.Image, level: float) -> Image.Image:
    """Flatten texture whose contrast is below `level` and preserve edges, as a denoiser does."""
    smooth = np.asarray(apply_gaussian_blur(image, 1.6), np.float32)
    texture = np.asarray(image, np.float32) - smooth
    power = ndimage.uniform_filter(np.square(texture).mean(2), 5)[..., None]
    return to_image(smooth + texture * power / (power + level**2))


# Compression


def recompress_image(image: Image.Image, codec: str, **options: object) -> Image.Image:
    """Encode `image` with Pillow's format `codec` and its save `options`, and decode it again."""
    stream = io.BytesIO()
    image.save(stream, codec, **options)
    return decode_rgb_image(stream.getvalue())


def compress_image(
    image: Image.Image, codec: str, quality: float, subsampling: int = 2
) -> Image.Image:
    """Add the artifacts of a lossy codec, using its fastest encoder settings.

    Args:
        image: The RGB image.
        codec: "JPEG", "WEBP" or "AVIF".
        quality: The codec's own quality setting, from 0 to 100. It is rounded.
        subsampling: Chroma subsampling, for JPEG only: 0 is 4:4:4 and 2 is 4:2:0.

    Returns:
        The decoded image.
    """
    options = {"subsampling": subsampling} if codec == "JPEG" else _FASTEST_ENCODER_OPTIONS[codec]
    return recompress_image(image, codec, quality=round(quality), **options)


def convert_jpeg_quality(quality: float, codec: str) -> float:
    """Return the quality setting at which `codec` matches the PSNR of JPEG at `quality`."""
    if codec == "JPEG":
        return quality
    return float(np.interp(quality, _JPEG_QUALITIES, _EQUIVALENT_QUALITIES[codec]))


def compress_jpeg2000(image: Image.Image, ratio: float) -> Image.Image:
    """Add the artifacts of lossy JPEG 2000 at the compression `ratio`."""
    stream = io.BytesIO()
    image.save(stream, "JPEG2000", quality_layers=[ratio], irreversible=True, mct=1)
    # `decode_rgb_image` lacks this format. Only crops use it, so Pillow's pixel limit is no issue.
    return Image.open(stream, formats=["JPEG2000"]).convert("RGB")


# Geometry


def rescale_image(
    image: Image.Image, factor: float, method: Resampling = Resampling.LANCZOS
) -> Image.Image:
    """Multiply both sides of `image` by `factor`, keeping at least one pixel."""
    width, height = (max(1, round(side * factor)) for side in image.size)
    return image.resize((width, height), method)


def simulate_upscaling(image: Image.Image, factor: float, method: Resampling) -> Image.Image:
    """Downscale `image` by `factor`, then upscale it to its original size with `method`."""
    return rescale_image(image, 1 / factor).resize(image.size, method)


def add_border(image: Image.Image, size: tuple[int, int], color: tuple[int, ...]) -> Image.Image:
    """Center `image` on a canvas of `size` (width, height) filled with the RGB `color`."""
    canvas = Image.new("RGB", size, color)
    canvas.paste(image, ((size[0] - image.width) // 2, (size[1] - image.height) // 2))
    return canvas


def jitter_pixels(image: Image.Image, distance: float, rng: np.random.Generator) -> Image.Image:
    """Resample every pixel at a Gaussian offset with the standard deviation `distance`."""
    coordinates = np.indices((image.height, image.width))
    offsets = distance * rng.standard_normal(coordinates.shape)
    rows, columns = np.rint(coordinates + offsets).astype(int)
    pixels = np.asarray(image)[rows.clip(0, image.height - 1), columns.clip(0, image.width - 1)]
    return Image.fromarray(pixels)


def displace_blocks(image: Image.Image, fraction: float, rng: np.random.Generator) -> Image.Image:
    """Move random squares, which cover about `fraction` of `image`, by up to their own side."""
    result = image.copy()
    for _ in range(_count_blocks(image, fraction)):
        box = _sample_block(image, rng)
        shift_x, shift_y = rng.integers(-_BLOCK_SIDE, _BLOCK_SIDE + 1, 2).tolist()
        result.paste(crop_image(image, box), (box[0] + shift_x, box[1] + shift_y))
    return result


def add_color_blocks(image: Image.Image, fraction: float, rng: np.random.Generator) -> Image.Image:
    """Fill random squares, which cover about `fraction` of `image`, with random colors."""
    result = image.copy()
    for _ in range(_count_blocks(image, fraction)):
        box = _sample_block(image, rng)
        result.paste(tuple(rng.integers(256, size=3).tolist()), box)
    return result


def _count_blocks(image: Image.Image, fraction: float) -> int:
    return max(1, round(fraction * image.width * image.height / _BLOCK_SIDE**2))


def _sample_block(image: Image.Image, rng: np.random.Generator) -> tuple[int, int, int, int]:
    left, top = (int(rng.integers(max(1, side - _BLOCK_SIDE))) for side in image.size)
    return left, top, left + _BLOCK_SIDE, top + _BLOCK_SIDE


# Tone and color


def posterize_image(image: Image.Image, step: float) -> Image.Image:
    """Round every value to a multiple of `step`."""
    return image.point(lambda value: min(255, round(round(value / step) * step)))


def adjust_exposure(image: Image.Image, stops: float) -> Image.Image:
    """Multiply the linear light by `2**stops`, assuming a gamma of 2.2."""
    gain = 2 ** (stops / 2.2)
    return image.point(lambda value: min(255, round(value * gain)))


def adjust_gamma(image: Image.Image, exponent: float) -> Image.Image:
    """Raise values, scaled to 0..1, to `exponent`. An exponent below 1 brightens."""
    return image.point(lambda value: round(255 * (value / 255) ** exponent))


def adjust_contrast(image: Image.Image, factor: float) -> Image.Image:
    """Multiply every value's distance from the mean luma by `factor`."""
    return ImageEnhance.Contrast(image).enhance(factor)


def adjust_saturation(image: Image.Image, factor: float) -> Image.Image:
    """Multiply the chroma by `factor`."""
    return ImageEnhance.Color(image).enhance(factor)


def shift_mean(image: Image.Image, offset: float, rng: np.random.Generator) -> Image.Image:
    """Add `offset`, with a random sign, to every value."""
    return to_image(np.asarray(image) + offset * rng.choice([-1, 1]))


def diffuse_color(image: Image.Image, sigma: float) -> Image.Image:
    """Blur the chroma by `sigma` and amplify it, preserving the luma."""
    saturated = adjust_saturation(apply_gaussian_blur(image, sigma), 1 + sigma / 6)
    luma = image.convert("YCbCr").split()[0]
    chroma = saturated.convert("YCbCr").split()[1:]
    return Image.merge("YCbCr", (luma, *chroma)).convert("RGB")


def shift_green_channel(
    image: Image.Image, distance: float, rng: np.random.Generator
) -> Image.Image:
    """Translate the green channel by `distance` in a random direction."""
    pixels = np.array(image)
    angle = rng.uniform(0, 2 * np.pi)
    offset = (distance * np.sin(angle), distance * np.cos(angle))
    pixels[..., 1] = ndimage.shift(pixels[..., 1], offset, order=0, mode="nearest")
    return Image.fromarray(pixels)


def dither_image(image: Image.Image, color_count: float) -> Image.Image:
    """Quantize `image` to `color_count` colors with Floyd-Steinberg dithering."""
    palette = image.quantize(round(color_count), Image.Quantize.FASTOCTREE)
    # Pillow dithers only when it is passed a palette.
    return image.quantize(palette=palette).convert("RGB")


def to_grayscale(image: Image.Image) -> Image.Image:
    """Return the luma of `image` as an RGB image."""
    return ImageOps.grayscale(image).convert("RGB")
