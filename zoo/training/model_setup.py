"""The model of a training run: its construction, its starting weights and their provenance."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from zoo.checkpoints.catalog import resolve_checkpoint
from zoo.checkpoints.file import Checkpoint
from zoo.config.schema import Recipe
from zoo.datasets.leakage import SeenHashes
from zoo.errors import ZooError
from zoo.features.cache import CachedFeatureSource
from zoo.features.source import FeatureSource
from zoo.io.images.loading import read_image_size
from zoo.models.build import assemble_model, load_pretrained_backbones
from zoo.models.complexity import count_macs
from zoo.models.network import QualityModel
from zoo.training.objective import Objective
from zoo.utils.hardware import Hardware
from zoo.utils.seeds import fork_rng


def build_model_and_objective(recipe: Recipe) -> tuple[QualityModel, Objective]:
    """Build the untrained model and its loss, without reading images or downloading weights.

    Raises:
        ZooError: If the recipe cannot be trained.
    """
    model = assemble_model(recipe)
    objective = build_objective(recipe, model)
    if recipe.train.batch_size == 1 and all(term.needs_pairs for term in objective.terms.values()):
        names = " and ".join(f"`{name}`" for name in objective.terms)
        raise ZooError(
            f"train.batch_size must be at least 2 for loss {names}, got 1. "
            "Use a larger batch, or add loss.mse=1."
        )
    return model, objective


def build_objective(recipe: Recipe, model: QualityModel) -> Objective:
    """Build the recipe's loss. The parameters of its terms, if any, follow the recipe's seed."""
    with fork_rng(recipe.seed):
        return Objective(recipe, model.head.readout)


@dataclass
class _SharedResources:
    """The results of expensive work that depends on neither the seed nor the split."""

    are_weights_loaded: bool = False
    features: FeatureSource | None = None
    gmacs: float | None = None
    read_image_size: Callable[[Path], tuple[int, int]] = field(
        default_factory=lambda: functools.cache(read_image_size)
    )


class ModelSetup:
    """The model that one run trains. Constructing it downloads and writes nothing.

    Args:
        recipe: The resolved recipe.
        hardware: The device, and the precision for scoring.
        reuse: A setup of the same recipe with another seed or split. If its backbones are frozen
            and it has no `init`, the two share the encoder and its in-memory features, and only a
            new head is built. Otherwise it is ignored.

    Attributes:
        model: The model. It has its starting weights after `load_weights`.
        init_checkpoint: The checkpoint that the recipe's `init` names, if any.
        weight_files: The local files of the starting weights, by their keys in `identity.json`.
        seen: The images that the starting weights were trained and selected on.

    Raises:
        ZooError: If the recipe cannot be trained, or `init` does not fit the model.
    """

    init_checkpoint: Checkpoint | None
    weight_files: dict[str, Path]
    seen: SeenHashes
    _shared: _SharedResources

    def __init__(
        self, recipe: Recipe, hardware: Hardware, *, reuse: "ModelSetup | None" = None
    ) -> None:
        self.recipe = recipe
        self.hardware = hardware
        if reuse and reuse.init_checkpoint is None and reuse.model.encoder.is_frozen:
            self._build_on_shared_encoder(reuse)
        else:
            self._build_from_recipe()

    @property
    def training_hardware(self) -> Hardware:
        """The device and the precision of the backbones during the steps."""
        if self.model.encoder.is_frozen:
            return self.hardware
        return self.hardware.select_training_precision()

    @property
    def precision(self) -> str:
        """The precision of the backbones during the steps."""
        return self.training_hardware.precision

    def load_weights(self) -> None:
        """Load the starting weights, at most once, and move the model to the device."""
        if not self._shared.are_weights_loaded:
            if self.init_checkpoint:
                self.init_checkpoint.load_into(self.model)
            else:
                load_pretrained_backbones(self.model)
            self._shared.are_weights_loaded = True
        self.model.to(self.hardware.device)

    def get_feature_source(self) -> FeatureSource:
        """Load the weights, and return the encoder's feature source: cached, if it is frozen."""
        self.load_weights()
        if self._shared.features is None:
            encoder = self.model.encoder
            if encoder.is_frozen:
                self._shared.features = CachedFeatureSource(
                    encoder, self.hardware, self.recipe.model
                )
            else:
                self._shared.features = FeatureSource(encoder, self.hardware)
        return self._shared.features

    def read_image_size(self, image_path: Path) -> tuple[int, int]:
        """Return an image's width and height, reading its file at most once."""
        return self._shared.read_image_size(image_path)

    def count_gmacs(self, image_path: Path) -> float:
        """Return the GMACs of one pass over an image. Later calls return the first result."""
        if self._shared.gmacs is None:
            self._shared.gmacs = count_macs(self.model, *self.read_image_size(image_path)) / 1e9
        return self._shared.gmacs

    def _build_from_recipe(self) -> None:
        self.model, _ = build_model_and_objective(self.recipe)
        self._shared = _SharedResources()
        if self.recipe.init:
            file = resolve_checkpoint(self.recipe.init)
            self.init_checkpoint = Checkpoint.read(file)
            self.init_checkpoint.check_compatible(self.model)
            self.weight_files = {"the init checkpoint": file}
            self.seen = self.init_checkpoint.seen_hashes
            return
        self.init_checkpoint = None
        self.weight_files = {}
        pretraining_hashes: set[str] = set()
        for index, branch in enumerate(self.model.encoder.branches):
            if branch.backbone.weights_file:
                key = f"the weights file of backbone {index}"
                self.weight_files[key] = branch.backbone.weights_file
            pretraining_hashes |= branch.backbone.read_pretraining_image_hashes()
        self.seen = {"train": pretraining_hashes, "validation": set()}

    def _build_on_shared_encoder(self, other: "ModelSetup") -> None:
        with fork_rng(self.recipe.seed):
            self.model = QualityModel(
                self.recipe.model, other.model.bounds, encoder=other.model.encoder
            )
        self._shared = other._shared
        self.init_checkpoint = None
        self.weight_files = other.weight_files
        self.seen = other.seen
