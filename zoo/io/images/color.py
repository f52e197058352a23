"""Conversion to 8-bit sRGB from primaries and a transfer function, with HDR tone mapping."""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np

type Primaries = tuple[float, ...]  # x and y of white, red, green and blue
type Transfer = Literal["srgb", "pq", "hlg"] | float  # A float is the decoding exponent.

D65 = (0.3127, 0.3290)
SRGB_PRIMARIES: Primaries = (*D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)

_REFERENCE_WHITE_NITS = 203  # BT.2408
_PQ_PEAK_NITS = 10_000  # BT.2100
_HLG_PEAK_NITS = 1000  # BT.2100
_MIN_KNEE = 0.5
_PEAK_BLOCK_SIZE = 4
_STRIP_PIXELS = 1 << 16
_MAX_LINEAR_CODE = 65535
_BRADFORD_MATRIX = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


@dataclass(frozen=True)
class ColorSpace:
    """An RGB color space. The default is sRGB."""

    primaries: Primaries = SRGB_PRIMARIES
    transfer: Transfer = "srgb"
    full_range: bool = True

    @property
    def is_hdr(self) -> bool:
        """Whether values can exceed reference white."""
        return self.transfer in ("pq", "hlg")


def convert_samples_to_srgb(
    samples: np.ndarray, bit_depth: int, color_space: ColorSpace
) -> np.ndarray:
    """Convert `[height, width, 3]` integer samples of `bit_depth` bits to uint8 sRGB."""
    height, width, _ = samples.shape
    row_count = _PEAK_BLOCK_SIZE * max(1, _STRIP_PIXELS // (_PEAK_BLOCK_SIZE * width))
    strips = [slice(top, top + row_count) for top in range(0, height, row_count)]
    peak = 1.0
    if color_space.is_hdr:  # Block means keep a codec's ringing from counting as a highlight.
        block_means = (_average_blocks(samples[strip]) for strip in strips)
        peak = max(float(_to_linear(means, bit_depth, color_space).max()) for means in block_means)
    pixels = np.empty(samples.shape, np.uint8)
    for strip in strips:
        linear = _to_linear(samples[strip], bit_depth, color_space)
        if peak > 1:
            linear = _compress_highlights(linear, peak)
        linear_codes = (linear.clip(0, 1) * _MAX_LINEAR_CODE + 0.5).astype(np.uint16)
        pixels[strip] = _build_srgb_table()[linear_codes]
    return pixels


def compute_xyz_matrix(primaries: Primaries) -> np.ndarray:
    """Return the `[3, 3]` matrix from linear RGB to CIE XYZ."""
    white, *colors = (np.array([x, y, 1 - x - y]) for x, y in np.reshape(primaries, (4, 2)))
    columns = np.stack(colors, 1)
    return columns * np.linalg.solve(columns, white / white[1])


def _average_blocks(samples: np.ndarray) -> np.ndarray:
    """Return the integer mean of each complete block. Strided sums are faster than a reshape."""
    height, width, _ = samples.shape
    block_height = min(_PEAK_BLOCK_SIZE, height)
    block_width = min(_PEAK_BLOCK_SIZE, width)
    cropped = samples[: height - height % block_height, : width - width % block_width]
    row_sums = np.asarray(
        sum(cropped[row::block_height].astype(np.int32) for row in range(block_height))
    )
    block_sums = np.sum([row_sums[:, column::block_width] for column in range(block_width)], 0)
    return block_sums // (block_height * block_width)


def _to_linear(samples: np.ndarray, bit_depth: int, color_space: ColorSpace) -> np.ndarray:
    """Return linear light in sRGB primaries, with reference white at 1."""
    linear = _build_decoding_table(color_space, bit_depth)[samples]
    if color_space.transfer == "hlg":  # The system gamma of 1.2 applies to luminance.
        luminance = linear @ compute_xyz_matrix(color_space.primaries)[1].astype(np.float32)
        linear *= (_HLG_PEAK_NITS / _REFERENCE_WHITE_NITS * luminance**0.2)[..., None]
    matrix = _compute_srgb_matrix(color_space.primaries)
    return (linear.reshape(-1, 3) @ matrix.T).reshape(linear.shape)


def _compress_highlights(linear: np.ndarray, peak: float) -> np.ndarray:
    """Map `peak` to white along Reinhard's curve, above a knee.

    The knee falls as the peak rises, so an image without highlights is unchanged. All three
    channels use the gain of the brightest, which preserves the hue.
    """
    knee = max(_MIN_KNEE, 1 / peak)
    red, green, blue = np.unstack(linear, axis=-1)
    brightest = np.maximum(red, green)
    brightest = np.maximum(brightest, blue).clip(knee)
    excess = (brightest - knee) / (1 - knee)
    max_excess = (peak - knee) / (1 - knee)
    numerator = 1 + excess / max_excess**2
    mapped = knee + (1 - knee) * excess * numerator / (1 + excess)
    gain = mapped / brightest
    return linear * gain[..., None]


@functools.lru_cache(maxsize=16)
def _build_decoding_table(color_space: ColorSpace, bit_depth: int) -> np.ndarray:
    """Return the linear value of each code."""
    codes = np.arange(1 << bit_depth)
    if color_space.full_range:
        signal = codes / codes[-1]
    else:
        signal = ((codes / (1 << (bit_depth - 8)) - 16) / 219).clip(0, 1)
    if color_space.transfer == "srgb":
        linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    elif color_space.transfer == "pq":  # BT.2100, table 4
        power = signal ** (32 / 2523)
        ratio = (power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)
        linear = ratio ** (8192 / 1305) * _PQ_PEAK_NITS / _REFERENCE_WHITE_NITS
    elif color_space.transfer == "hlg":  # BT.2100, table 5
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        linear = np.where(signal <= 0.5, signal**2 / 3, upper)
    else:
        linear = signal**color_space.transfer
    return linear.astype(np.float32)


@functools.lru_cache(maxsize=16)
def _compute_srgb_matrix(primaries: Primaries) -> np.ndarray:
    """Return the matrix to linear sRGB, with Bradford adaptation of the white point."""
    source = _BRADFORD_MATRIX @ compute_xyz_matrix(primaries)
    target = _BRADFORD_MATRIX @ compute_xyz_matrix(SRGB_PRIMARIES)
    adapted = source * (target.sum(1) / source.sum(1))[:, None]
    return np.linalg.solve(target, adapted).astype(np.float32)


@functools.cache
def _build_srgb_table() -> np.ndarray:
    """Return the 8-bit sRGB code of each 16-bit linear code."""
    linear = np.linspace(0, 1, _MAX_LINEAR_CODE + 1)
    signal = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.rint(255 * signal).astype(np.uint8)
