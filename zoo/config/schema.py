"""The schema of a recipe. docs/recipes.md and docs/data.md describe the keys.

A component's options are defined by its constructor instead; see `zoo.config.options`.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from zoo.errors import ZooError, format_suggestion

RECIPE_FORMAT = 2
ComponentSpec = dict[str, Any]  # A component's registered name, under "name", and its options.
# Plain aliases: a `type` statement would become a reference in the JSON schema of an option.
Fraction = Annotated[float, Field(ge=0, le=1)]
FractionBelowOne = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=16384)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
FoldCount = Annotated[int, Field(ge=2, le=1000)]


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class BackboneSettings(StrictModel):
    """The options that every backbone accepts."""

    frozen: bool = False
    views: list[str] | None = None
    summary: bool = False
    low_rank: Annotated[int, Field(ge=1, le=256)] | None = None


class BlockSettings(StrictModel):
    """The options that every layer accepts. They configure the residual block around it."""

    depth: Annotated[int, Field(ge=1, le=64)] = 1
    block: Literal["mixed", "plain"] = "mixed"
    mix: Fraction = 0.55
    norm: Literal["batch", "layer", "none"] = "batch"
    dropout: FractionBelowOne = 0.15


class TermSettings(StrictModel):
    """The options that every loss term accepts."""

    weight: NonNegativeFloat = 1.0


# The pipeline applies these options, so they are not passed to the constructor.
SLOT_SETTINGS: dict[str, type[StrictModel]] = {
    "backbone": BackboneSettings,
    "layers": BlockSettings,
    "loss": TermSettings,
}


class ProjectionConfig(StrictModel):
    """The `model.projection` section: the linear map before the graph."""

    width: Width | None = 512
    standardize: bool = False
    dropout: FractionBelowOne = 0.0
    view_embedding: bool = False


class ModelConfig(StrictModel):
    """The `model` section."""

    sampler: ComponentSpec
    backbone: Annotated[list[ComponentSpec], Field(min_length=1, max_length=8)]
    nodes: ComponentSpec = {"name": "patch_mean"}
    projection: ProjectionConfig = ProjectionConfig()
    graph: ComponentSpec = {"name": "none"}
    layers: Annotated[list[ComponentSpec], Field(max_length=64)] = []
    readout: ComponentSpec = {"name": "mean"}
    mirror: bool = True
    reference_size: Annotated[int, Field(ge=16)] | None = None


class TrainConfig(StrictModel):
    """The `train` section."""

    epochs: PositiveInt = 20
    batch_size: PositiveInt = 16
    optimizer: Literal["adamw", "adam"] = "adamw"
    lr: PositiveFloat = 1e-4
    backbone_lr: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 6e-5
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup: FractionBelowOne = 0.05
    clip: PositiveFloat | None = 5.0
    weight_ema: FractionBelowOne = 0.999
    loss_ema: FractionBelowOne | None = 0.99
    select_after: FractionBelowOne = 0.0
    copies: Annotated[int, Field(ge=1, le=64)] = 2
    replay_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    devices: PositiveInt = 1


class SourceConfig(StrictModel):
    """One labeled dataset: a public dataset or a label table."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str | None = None
    labels: str | None = None
    root: str | None = None
    higher_is_better: bool | None = None
    order_only: bool = False
    score_factor: PositiveFloat = 1.0
    bounds: tuple[float, float] | None = None
    share: Annotated[float, Field(gt=0, le=100)] = 1.0
    file_column: str | None = None
    score_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.name and self.labels:
            raise ValueError("set name or labels, not both")
        if self.bounds and self.bounds[0] >= self.bounds[1]:
            raise ValueError(
                f"bounds must be the lowest score, then the highest, got {list(self.bounds)}"
            )
        return self


class DataConfig(SourceConfig):
    """The `data` section: one source or a list of `sources`, and how to split them."""

    sources: list[SourceConfig] | None = None
    split_seed: Seed = 0
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.1
    test_fraction: FractionBelowOne = 0.2
    folds: FoldCount | None = None
    fold: NonNegativeInt = 0  # The index of the fold that is the test split.

    @model_validator(mode="after")
    def _check_sources_and_splits(self) -> Self:
        if self.sources:
            for key, field in SourceConfig.model_fields.items():
                if getattr(self, key) != field.default:
                    raise ValueError(
                        f"with sources, {key} must be set per source, as in data.sources.0.{key}"
                    )
        if self.fold >= (self.folds or 1):
            raise ValueError(
                f"fold counts from 0, and must be less than folds ({self.folds or 'unset'}), "
                f"got {self.fold}"
            )
        if self.folds and self.test_fraction != DataConfig.model_fields["test_fraction"].default:
            raise ValueError("test_fraction has no effect with folds; remove it")
        test_fraction = 1 / self.folds if self.folds else self.test_fraction
        if self.validation_fraction + test_fraction >= 1:
            raise ValueError(
                f"validation_fraction ({self.validation_fraction:g}) and test_fraction "
                f"({test_fraction:g}) leave nothing to train on"
            )
        return self

    def get_sources(self) -> list[SourceConfig]:
        """Return `sources`, or else the single source that this section describes."""
        if self.sources:
            return self.sources
        return [SourceConfig(**{key: getattr(self, key) for key in SourceConfig.model_fields})]


class ScoreTableConfig(StrictModel):
    """The options for reading a table of another tool's scores."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    higher_is_better: bool | None = None
    same_scale: bool = False
    allow_missing: bool = False
    file_column: str | None = None
    score_column: str | None = None
    split_column: str | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"


class Recipe(StrictModel):
    """A complete description of a model and its training."""

    format: NonNegativeInt = RECIPE_FORMAT
    seed: Seed = 0
    init: str | None = None
    model: ModelConfig
    loss: dict[str, ComponentSpec] = {"mse": {}}
    train: TrainConfig = TrainConfig()
    data: DataConfig = DataConfig()

    def to_dict(self) -> dict[str, Any]:
        """Return the recipe as nested, JSON-serializable dictionaries."""
        return self.model_dump(mode="json")


_SECTION_SCHEMAS: dict[str, type[BaseModel]] = {
    "model": ModelConfig,
    "projection": ProjectionConfig,
    "train": TrainConfig,
    "data": DataConfig,
    "sources": SourceConfig,
}


def validate_config[M: BaseModel](
    schema: type[M], values: Any, key_path: str = "", component_name: str = ""
) -> M:
    """Validate `values` against `schema`.

    Args:
        schema: The pydantic model to instantiate.
        values: The keys and values to validate.
        key_path: The dotted key of `values` in the recipe, for error messages.
        component_name: The component's name, if `values` are its options.

    Raises:
        ZooError: With one line per problem, which names the key and the closest valid choice.
    """
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        lines = [
            _format_problem(problem, schema, key_path, component_name) for problem in error.errors()
        ]
        raise ZooError("\n".join(lines)) from None


def _format_problem(
    problem: Mapping[str, Any], schema: type[BaseModel], key_path: str, component_name: str
) -> str:
    location = [str(part) for part in problem["loc"]]
    message = problem["msg"]
    if problem["type"] == "extra_forbidden":
        for part in location[:-1]:
            schema = _SECTION_SCHEMAS.get(part, schema)
        message = f"{component_name} has no such option" if component_name else "no such key"
        message += f". {format_suggestion(location[-1], schema.model_fields)}"
    elif problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    elif problem["type"] != "missing":
        message += f", got {str(problem['input'])[:60]!r}"
    if component_name:
        location = location[:1]  # The rest are union members and list indices.
    key = ".".join(filter(None, [key_path, *location]))
    return f"{key}: {message}" if key else message
