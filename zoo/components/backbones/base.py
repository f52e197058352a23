"""The base class of backbones, and the format of the weights file that `zoo pretrain` writes."""

from pathlib import Path

from torch import nn

from zoo.components.structures import FeatureInfo
from zoo.errors import ZooError, format_list
from zoo.io.tensor_files import TensorFormat

MAX_BACKBONE_PARAMETERS = 2_000_000_000
BACKBONE_WEIGHTS_FORMAT = TensorFormat("backbone weights file", 1)


class Backbone(nn.Module):
    """The base class of the `backbone` slot.

    `forward(pixels)` takes `[patches, 3, height, width]` in 0..1, and returns a list with one
    `[patches, channels, rows, columns]` tensor per feature map. A subclass must set `channels`
    and `stride`. Its constructor may take the registered name and the patch shape.

    Attributes:
        channels: The channel count of each feature map.
        stride: The number of input pixels per position of the last selected stage.
        is_downloadable: Whether `load_pretrained` can fetch the initial weights again. A
            checkpoint omits such weights if training did not change them.
        file_hash: The SHA-256 of the downloaded file, once loaded.
        revision: The repository revision to fetch, and after loading, the one that was fetched.
        is_pinned: Whether the registry fixes the revision and the file's hash.
        has_resampled_weights: Whether loading interpolates some weights, whose last bits then
            differ between CPUs.
        weights_file: The local file that holds the initial weights, if any.
    """

    channels: list[int]
    stride: int

    is_downloadable: bool = False
    file_hash: str | None = None
    revision: str | None = None
    is_pinned: bool = False
    has_resampled_weights: bool = False
    weights_file: Path | None = None

    def get_feature_info(self) -> list[FeatureInfo]:
        """Describe each feature map, in the order of `channels`.

        Override this to name a map, or to mark it as pooled or local.
        """
        return [FeatureInfo(channel_count) for channel_count in self.channels]

    def load_pretrained(self) -> None:
        """Load the initial weights. Constructors load nothing, so that validation is fast."""

    def load_weights(self, path: Path) -> None:
        """Load a weights file that `zoo pretrain` wrote.

        Args:
            path: The file. It may hold later stages than this backbone uses.

        Raises:
            ZooError: If a tensor is missing from the file, or has another shape there.
        """
        tensors, header = BACKBONE_WEIGHTS_FORMAT.read(path)
        expected = {
            key: value for key, value in self.state_dict().items() if ".low_rank." not in key
        }
        mismatched_keys = [
            key
            for key, value in expected.items()
            if key not in tensors or tensors[key].shape != value.shape
        ]
        if mismatched_keys:
            raise ZooError(
                f"{path} is for {header['backbone']}, and lacks tensors of the expected shape for "
                f"{format_list(mismatched_keys, 3)}"
            )
        self.load_state_dict({key: tensors[key] for key in expected}, strict=False)

    def read_pretraining_image_hashes(self) -> set[str]:
        """Return the content hashes of the images that `zoo pretrain` used for `weights_file`."""
        if not (self.weights_file and BACKBONE_WEIGHTS_FORMAT.matches_file(self.weights_file)):
            return set()
        _, header = BACKBONE_WEIGHTS_FORMAT.read(self.weights_file)
        return set(header["seen"])
