"""The checkpoint format: one safetensors file with the weights, the recipe and the metadata."""

import logging
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor

import zoo
from zoo.checkpoints.catalog import is_onnx
from zoo.config.migrations import migrate_recipe
from zoo.config.overrides import PATH_KEYS
from zoo.config.recipe import resolve_recipe
from zoo.config.schema import Recipe, validate_config
from zoo.errors import ZooError, format_list
from zoo.io.tensor_files import TensorFormat
from zoo.models.branch import Branch
from zoo.models.build import assemble_model
from zoo.models.lora import is_lora_key
from zoo.models.network import QualityModel
from zoo.plugins.identity import get_plugin_hashes, list_model_components

logger = logging.getLogger(__name__)

CHECKPOINT_FORMAT = TensorFormat("checkpoint", 2)
SEEN_SPLITS = ("train", "validation")
_IMAGE_HASH_BYTES = 8
_SHA256_DIGITS = 64


class ScoreScale(BaseModel):
    """The scale of a checkpoint's scores.

    Attributes:
        name: The name of the dataset whose labels define the scale.
        low: The lowest training label. Scores are not clipped to it.
        high: The highest training label. Scores are not clipped to it.
        higher_is_better: The direction of the scale.
    """

    name: str
    low: float
    high: float
    higher_is_better: bool


class Preprocessing(BaseModel):
    """How images are prepared for a checkpoint.

    Attributes:
        colour: The color space, orientation and background of decoded images.
        reference_size: The short side that larger images are resized to, or None for native size.
        trained_short_sides: The minimum and maximum short side of the training images.
    """

    colour: str = "sRGB, upright, over white"
    reference_size: int | None
    trained_short_sides: tuple[int, int]


class CheckpointMetadata(BaseModel):
    """The header of a checkpoint, apart from its recipe.

    Attributes:
        release: The version of this package that trained it.
        scale: The scale of its scores.
        preprocessing: How images are prepared.
        backbones: Per backbone, the SHA-256 of its download, or else a short hash of its tensors.
        revisions: Per backbone, the Hub commit of its download, or None.
        plugins: The source hash of every plugin in the model, keyed by "slot/name".
        probe: The result of `compute_probe_scores`, if the model has plugins.
        precision: The precision of the backbones during training.
    """

    release: str = zoo.__version__
    scale: ScoreScale
    preprocessing: Preprocessing
    backbones: list[str]
    revisions: list[Annotated[str, Field(pattern="^[0-9a-f]{40}$")] | None] = []
    plugins: dict[str, str] = {}
    probe: list[float] | None = None
    precision: str = "fp32"


@dataclass(frozen=True)
class Checkpoint:
    """A trained model in its stored form.

    Attributes:
        recipe: The recipe that it was trained with.
        metadata: Its score scale, preprocessing and provenance.
        weights: Its state dict, without the backbone tensors that can be downloaded.
        seen_hashes: For "train" and "validation", the content hashes of the split's images.
    """

    recipe: Recipe
    metadata: CheckpointMetadata
    weights: dict[str, Tensor]
    seen_hashes: dict[str, set[str]]

    def save(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        tensors = dict(self.weights)
        for split in SEEN_SPLITS:
            tensors[f"seen.{split}"] = _pack_hashes(self.seen_hashes[split])
        header = self.metadata.model_dump(mode="json")
        header["recipe"] = _strip_directories(self.recipe.to_dict())
        CHECKPOINT_FORMAT.write(path, tensors, header)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a checkpoint of the current or an earlier format.

        Raises:
            ZooError: If the file is not a valid checkpoint, or names an unknown component.
        """
        if is_onnx(path):
            raise ZooError(
                f"{path}: an ONNX file only scores; use the checkpoint that it was exported from"
            )
        tensors, header = CHECKPOINT_FORMAT.read(path)
        try:
            seen_hashes = {
                split: _unpack_hashes(tensors.pop(f"seen.{split}")) for split in SEEN_SPLITS
            }
            recipe = resolve_recipe(migrate_recipe(header["recipe"]))
            return cls(recipe, validate_config(CheckpointMetadata, header), tensors, seen_hashes)
        except (KeyError, ValueError, TypeError) as error:
            raise ZooError(f"{path}: the checkpoint is incomplete: {error}") from error
        except ZooError as error:
            raise ZooError(f"{path}: {error}") from error

    def load_model(self) -> QualityModel:
        """Build the model in eval mode on the CPU, downloading its backbones if necessary."""
        model = assemble_model(self.recipe, self.check_compatible)
        self.load_into(model)
        return model.eval()

    def check_compatible(self, model: QualityModel) -> None:
        """Raise `ZooError` unless the weights fit `model`, which may be on the meta device.

        The checkpoint may lack downloadable backbones and LoRA adapters.
        """
        expected = model.state_dict()
        mismatched_keys = [
            key
            for key, tensor in self.weights.items()
            if key not in expected or expected[key].shape != tensor.shape
        ]
        downloaded_prefixes = tuple(
            _get_backbone_prefix(index)
            for index, branch in enumerate(model.encoder.branches)
            if branch.backbone.is_downloadable and not self._has_backbone_weights(index)
        )
        mismatched_keys += [
            key
            for key in expected
            if not (key in self.weights or key.startswith(downloaded_prefixes) or is_lora_key(key))
        ]
        problem = "the checkpoint's weights do not fit the model"
        if mismatched_keys:
            raise ZooError(f"{problem}: {format_list(mismatched_keys, 3)}")
        if len(model.encoder.branches) != len(self.metadata.backbones):
            raise ZooError(
                f"{problem}: the checkpoint has {len(self.metadata.backbones)} backbones, "
                f"and the model has {len(model.encoder.branches)}"
            )

    def load_into(self, model: QualityModel) -> None:
        """Load the weights and the downloaded backbones into `model`.

        Raises:
            ZooError: If the weights do not fit, or a download or a plugin has changed in a way
                that would change the scores.
        """
        self.check_compatible(model)
        revisions = dict(enumerate(self.metadata.revisions))
        for index, branch in enumerate(model.encoder.branches):
            if self._has_backbone_weights(index):
                branch.backbone.is_downloadable = False  # So it is saved again, even if frozen.
            elif branch.backbone.is_downloadable:
                branch.backbone.revision = revisions.get(index)
                branch.load_pretrained()
                self._verify_download(index, branch)
        model.load_state_dict(self.weights, strict=False)
        self._verify_plugins(model)

    def _has_backbone_weights(self, index: int) -> bool:
        prefix = _get_backbone_prefix(index)
        return any(key.startswith(prefix) and not is_lora_key(key) for key in self.weights)

    def _verify_download(self, index: int, branch: Branch) -> None:
        expected_hash = self.metadata.backbones[index]
        name = self.recipe.model.backbone[index]["name"]
        if len(expected_hash) == _SHA256_DIGITS:
            is_accepted = branch.backbone.file_hash == expected_hash
        else:
            is_accepted = _accept_format_1_download(name, branch, expected_hash)
        if not is_accepted:
            raise ZooError(
                f"the downloaded weights of {name} are not those that the checkpoint was trained "
                "on, so its scores would be wrong"
            )

    def _verify_plugins(self, model: QualityModel) -> None:
        current_hashes = get_plugin_hashes(list_model_components(self.recipe))
        changed_plugins = [
            name
            for name, code_hash in self.metadata.plugins.items()
            if current_hashes.get(name) != code_hash
        ]
        if not changed_plugins:
            return
        names = format_list(changed_plugins)
        cause = f"the code of {names} has changed since the checkpoint was trained"
        expected_scores = self.metadata.probe
        if not (
            expected_scores and np.allclose(compute_probe_scores(model), expected_scores, atol=1e-4)
        ):
            raise ZooError(f"{cause}, and so have its scores. Restore the code, or train again.")
        logger.warning("Note: %s. The scores of two generated images are unchanged.", cause)


@torch.no_grad()
def compute_probe_scores(model: QualityModel) -> list[float]:
    """Return the raw scores of two generated images, and leave `model` in eval mode.

    They show whether an edit to a plugin changed the model's output. Checkpoints store them, so
    the images must never change.
    """
    y, x = torch.meshgrid(torch.arange(300.0), torch.arange(400.0), indexing="ij")
    chirps = torch.stack([(x * x / rate + y * y / (2 * rate)).sin() for rate in (300, 700, 1900)])
    images = ((chirps + 1) / 2, ((chirps * y / 300 + 1) / 2).mT)
    encoder = model.eval().encoder
    encoded = [encoder(encoder.sample(image.to(model.device))) for image in images]
    return model.predict(encoded).raw_score.tolist()


def _accept_format_1_download(name: str, branch: Branch, tensor_hash: str) -> bool:
    """Verify a backbone for format 1, which hashed the loaded tensors instead of the file."""
    if branch.hash_tensors(include_lora=False) == tensor_hash:
        return True
    if not branch.backbone.has_resampled_weights:
        return False
    # The last bits of a resampled position embedding depend on the CPU, so the hash can differ.
    if not branch.backbone.is_pinned:
        logger.warning("This checkpoint cannot verify its download of %s on this CPU.", name)
    return True


def _get_backbone_prefix(index: int) -> str:
    return f"encoder.backbones.{index}."


def _pack_hashes(hashes: set[str]) -> Tensor:
    packed = bytes.fromhex("".join(sorted(hashes)))
    return torch.from_numpy(np.frombuffer(packed, np.uint8).copy())


def _unpack_hashes(packed: Tensor) -> set[str]:
    return {row.tobytes().hex() for row in packed.numpy().reshape(-1, _IMAGE_HASH_BYTES)}


def _strip_directories(value: Any, key: str = "") -> Any:
    """Reduce the paths in a recipe to file names, so that sharing it reveals no directories."""
    if isinstance(value, dict):
        return {name: _strip_directories(child, name) for name, child in value.items()}
    if isinstance(value, list):
        return [_strip_directories(item) for item in value]
    if key in (*PATH_KEYS, "init") and isinstance(value, str):
        return PurePath(value).name
    return value
