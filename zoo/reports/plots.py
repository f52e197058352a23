"""Matplotlib figures that need no display and do not use pyplot's global state."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

BLUE = "#2563a8"
ORANGE = "#c8581b"
GRAY = "#6b7280"


@contextmanager
def create_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` x `height` inches.

    The style applies only inside the context, so draw and encode the figure there.
    """
    with matplotlib.rc_context(
        {
            "text.parse_math": False,  # A name that contains $ is plain text.
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.titley": 1.0,  # Skips the search for a title position on every draw.
            "font.size": 9,
            "pdf.fonttype": 42,  # Publishers reject the default, Type 3.
        }
    ):
        yield Figure((width, height), dpi=130, layout="constrained")


def encode_figure(figure: Figure, image_format: str = "png") -> bytes:
    """Return the bytes of `figure` as a file in `image_format`."""
    options: dict[str, Any] = {}
    if image_format == "png":
        options["pil_kwargs"] = {"compress_level": 2}  # Faster than the default level.
    stream = io.BytesIO()
    with warnings.catch_warnings():
        # The font lacks some scripts. The tables show such names in full.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(stream, format=image_format, **options)
    return stream.getvalue()
