"""The size limit for decoded images."""

from zoo.errors import DecodeError

MAX_PIXELS = 250_000_000


class ImageTooLargeError(DecodeError):
    """An image with more than `MAX_PIXELS` pixels."""

    def __init__(self) -> None:
        super().__init__(f"the image exceeds the limit of {MAX_PIXELS // 10**6} megapixels")


def check_pixel_limit(size: tuple[int, int]) -> None:
    """Raise `ImageTooLargeError` if `(width, height)` exceeds `MAX_PIXELS`."""
    width, height = size
    if width * height > MAX_PIXELS:
        raise ImageTooLargeError
