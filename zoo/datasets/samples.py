"""Labeled images, and the dataset of one source."""

from dataclasses import dataclass, field
from pathlib import Path

from zoo.config.schema import SourceConfig
from zoo.datasets.public_sets import resolve_dataset_name
from zoo.io.hashing import hash_settings


@dataclass(frozen=True, slots=True)
class Sample:
    """One labeled image.

    Attributes:
        name: The file name as the labels give it.
        path: The file that the name resolves to.
        content_hash: The hash of the file's bytes, which identifies the image.
        score: The label, multiplied by `data.score_factor`.
        group: The reference image, scene or ranked group that the image belongs to, if any.
        split: "train", "validation", "test" or "unused"; empty until a split is assigned.
    """

    name: str
    path: Path
    content_hash: str
    score: float
    group: str | None
    split: str


@dataclass
class Dataset:
    """The samples of one data source.

    Attributes:
        source: The source's configuration.
        origin: The label file or directory, or "synthetic".
        higher_is_better: The direction of the scores.
        samples: The samples, in the order of the labels.
        has_predefined_split: Whether the labels assign splits.
        has_official_split: Whether that assignment is the one published with a public dataset.
        problems: Errors that make the dataset unusable.
        notes: Informational messages.
    """

    source: SourceConfig
    origin: str
    higher_is_better: bool
    samples: list[Sample] = field(default_factory=list)
    has_predefined_split: bool = False
    has_official_split: bool = False
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def sign(self) -> int:
        """The factor, 1 or -1, that makes higher scores better."""
        return 1 if self.higher_is_better else -1

    def get_split(self, split: str) -> list[Sample]:
        """Return the samples of one split."""
        return [sample for sample in self.samples if sample.split == split]

    def list_files(self) -> list[Path]:
        """Return the label file and the images. A public dataset may have further label files."""
        return [Path(self.origin), *(sample.path for sample in self.samples)]

    def get_scale_name(self) -> str:
        """Return a name that two datasets share only if their scores are on the same scale."""
        if not self.source.name:
            labels = sorted((sample.content_hash, sample.score) for sample in self.samples)
            return f"table {hash_settings(labels)}"
        name = resolve_dataset_name(self.source.name)
        if self.origin.endswith("dmos_realigned.mat"):  # LIVE has two sets of scores.
            name += " realigned"
        return f"{name} x{self.source.score_factor:g}"
