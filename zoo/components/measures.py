"""The distortions that the `detail` backbone measures, and their logarithmic scales.

An amount is in physical units, such as pixels. Its strength is `log(1 + amount / knee)`.
"""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Measure:
    """One measured distortion.

    Attributes:
        name: Its key in pre-training labels and metrics.
        knee: The amount below which the scale is about linear, and above which it is logarithmic.
    """

    name: str
    knee: float


MEASURES = (
    Measure("blur", 0.5),  # Standard deviation of the blur from all causes, in pixels.
    Measure("shake", 3.0),  # Length of the camera's motion path, in pixels.
    Measure("upscaling", 1.0),  # Upscaling factor minus 1.
    Measure("noise", 1.5),  # Root mean square, in 8-bit levels.
    Measure("compression", 0.4),  # Quantization step, relative to JPEG quality 50.
    Measure("banding", 4.0),  # Step between tones minus 1, in 8-bit levels.
    Measure("halos", 1.0),  # Unsharp mask amount times its radius in pixels.
    Measure("smear", 4.0),  # Contrast below which a denoiser has removed texture.
)
MEASURE_NAMES = tuple(measure.name for measure in MEASURES)

# The `FeatureInfo.name` of a map that holds one strength per measure, then one log error per
# measure, then the contrast.
MEASUREMENT_MAP = "measurements"
MEASUREMENT_CHANNELS = 2 * len(MEASURES) + 1


def to_strengths(amounts: Tensor) -> Tensor:
    """Convert amounts to strengths.

    Args:
        amounts: `[..., len(MEASURES)]`, in each measure's physical unit.

    Returns:
        The strengths, of the same shape.
    """
    return (amounts / amounts.new_tensor([measure.knee for measure in MEASURES])).log1p()


def to_amount(name: str, strength: Tensor) -> Tensor:
    """Convert strengths of the measure `name` to amounts. A negative strength gives 0."""
    return (strength.clamp(min=0).exp() - 1) * MEASURES[MEASURE_NAMES.index(name)].knee


def to_jpeg_step(quality: float) -> float:
    """Return the factor by which libjpeg scales its quantization tables at `quality`."""
    return 50 / quality if quality < 50 else 2 - quality / 50


def to_jpeg_quality(step: Tensor) -> Tensor:
    """Invert `to_jpeg_step`, elementwise."""
    return (50 / step).where(step > 1, 100 - 50 * step)
