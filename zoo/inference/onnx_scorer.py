"""Scores images with an exported ONNX file, without torch or DGL."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from zoo.errors import ImageError, ZooError
from zoo.inference.base_scorer import BaseScorer, ImageInput, ScoreRange, ScoreRow, extract_row
from zoo.inference.onnx_session import create_session
from zoo.io.images.loading import (
    acquire_large_image_lock,
    convert_to_srgb,
    is_image_source,
    load_image,
)
from zoo.utils.parallel import map_in_threads

IMAGE_MODEL_FORMAT = 2


class OnnxScorer(BaseScorer):
    """Scores images with a file from `zoo export`, on the CPU in fp32.

    In-memory images must be PIL images or uint8 [height, width, 3] arrays.

    Args:
        file: The ONNX file.
        device: `auto` or `cpu`.
        precision: `auto` or `fp32`.

    Raises:
        ZooError: If the file is not a whole-image export, or the device or precision is another.
    """

    def __init__(self, file: Path, device: str = "auto", precision: str = "auto") -> None:
        if device not in ("auto", "cpu") or precision not in ("auto", "fp32"):
            raise ZooError(
                f"{file} runs on the CPU in fp32, got device={device} and precision={precision}; "
                "use the checkpoint that it was exported from"
            )
        self.file = file.absolute()
        try:
            self.session = create_session(str(file))
            metadata = json.loads(self.session.get_modelmeta().custom_metadata_map["zoo"])
        except Exception as error:  # onnxruntime's errors share no base class.
            raise ZooError(f"{file} is corrupt, or is not from zoo export") from error
        if metadata["format"] > IMAGE_MODEL_FORMAT:
            raise ZooError(
                f"{file}: format {metadata['format']} requires a newer release of uhd-iqa-zoo"
            )
        if "span" not in metadata:
            raise ZooError(
                f"{file} takes patches, not a whole image. Export its checkpoint again, without "
                "--patches."
            )
        self.score_range = ScoreRange(*metadata["span"])
        self._output_names = [output.name for output in self.session.get_outputs()]

    @property
    def provides_details(self) -> bool:
        return "signature" in self._output_names

    def stream_rows(
        self, images: Iterable[ImageInput], *, details: bool = False
    ) -> Iterator[ScoreRow | ImageError]:
        if details and not self.provides_details:
            raise ZooError(
                f"{self.file.name} has no outputs for details; export a checkpoint that measures "
                "them, such as the default one"
            )
        return map_in_threads(self._score_image, images)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxScorer, (self.file,)

    def _score_image(self, image: ImageInput) -> ScoreRow | ImageError:
        try:
            if not is_image_source(image):
                return self._run_session(_to_pixel_array(image))
            with acquire_large_image_lock(image):
                return self._run_session(load_image(image))
        except ImageError as error:
            error.__cause__ = error.__context__ = None  # Their frames keep the pixels alive.
            return error.with_traceback(None)

    def _run_session(self, pixels: np.ndarray) -> ScoreRow | ImageError:
        outputs = self.session.run(self._output_names, {"image": pixels})
        return extract_row(dict(zip(self._output_names, outputs, strict=True)), 0)


def _to_pixel_array(image: object) -> np.ndarray:
    if isinstance(image, Image.Image):
        image = convert_to_srgb(image)
    if not (
        isinstance(image, np.ndarray)
        and image.dtype == np.uint8
        and image.shape[2:] == (3,)
        and image.size
    ):
        expected = "a path, bytes, a PIL image or a uint8 [height, width, 3] array"
        raise ImageError("image", f"an exported model takes {expected}")
    return np.ascontiguousarray(image)
