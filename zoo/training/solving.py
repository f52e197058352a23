"""Solvers that fit a readout, or its summary regressor, on all training images at once."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from zoo.components.readouts.base import ClosedForm, SummaryRegressor
from zoo.datasets.splits import compute_cluster_ids
from zoo.errors import ZooError
from zoo.evaluation.predictions import batch_encoded_images
from zoo.features.source import FeatureSource
from zoo.models.network import QualityModel
from zoo.training.data import TrainingSource
from zoo.training.objective import Objective
from zoo.utils.progress import track_progress

_MAX_LBFGS_ITERATIONS = 100


class Solver(ABC):
    """Fits a part of the readout without optimizer steps."""

    @abstractmethod
    def solve(self) -> None:
        """Fit it in place. This runs before the first step, and again after the last."""


def create_solver(
    model: QualityModel,
    features: FeatureSource,
    sources: Sequence[TrainingSource],
    objective: Objective,
    *,
    from_checkpoint: bool,
) -> Solver | None:
    """Return the solver that the model's readout requires, if any.

    Args:
        model: The model to fit.
        features: The source of the encoded images.
        sources: The training splits.
        objective: The loss, whose terms may declare a margin for ranked groups.
        from_checkpoint: Whether the model starts from `init`, rather than untrained.
    """
    readout = model.head.readout
    if isinstance(readout, ClosedForm):
        return ClosedFormSolver(model, readout, features, sources)
    regressor = readout.get_summary_regressor()
    if regressor is None:
        return None
    return SummarySolver(
        model, regressor, features, sources, _find_margin_loss(objective), from_checkpoint
    )


@dataclass
class ClosedFormSolver(Solver):
    """Fits a `ClosedForm` readout to one description per training image."""

    model: QualityModel
    readout: ClosedForm
    features: FeatureSource
    sources: Sequence[TrainingSource]

    @torch.no_grad()
    def solve(self) -> None:
        model = self.model.eval()
        samples = [sample for source in self.sources for sample in source.samples]
        images = self.features.stream((sample, model.augmentation_indices) for sample in samples)
        images = track_progress(images, len(samples) * len(model.augmentation_indices), "Solving")
        rows = []
        for batch in batch_encoded_images(images):
            nodes = model.encoder.collate(batch, model.device)
            per_graph = self.readout.describe(nodes.pad(model.head.propagate(nodes)), nodes)
            rows.append(nodes.graph_weights.to(per_graph) @ per_graph)
        descriptions = torch.cat(rows).unflatten(0, (len(samples), -1)).mean(1)
        if not descriptions.isfinite().all():
            raise ZooError("training diverged: the node features are not finite. Lower train.lr.")
        cluster_ids = compute_cluster_ids(
            [sample.content_hash for sample in samples], [sample.group for sample in samples]
        )
        self.readout.solve(descriptions, _stack_labels(self.sources, model.device), cluster_ids)


@dataclass(frozen=True)
class MarginLoss:
    """The settings of a loss term on the pairs of a ranked group.

    Attributes:
        weight: The term's weight in the recipe.
        margin: The amount by which the better image should score higher.
        tie_weight: The relative weight of a pair with equal labels, which should score equally.
    """

    weight: float
    margin: float
    tie_weight: float


class SummarySolver(Solver):
    """Fits a `SummaryRegressor` by ridge regression with a Huber loss.

    Minibatch steps can fit the same weights, but generalize worse to other datasets. The penalty is
    on the distance from the initial weights, so a few ratings change a checkpoint only a little.
    """

    def __init__(
        self,
        model: QualityModel,
        regressor: SummaryRegressor,
        features: FeatureSource,
        sources: Sequence[TrainingSource],
        margin_loss: MarginLoss | None,
        from_checkpoint: bool,
    ) -> None:
        self.model = model
        self.regressor = regressor
        self.features = features
        self.margin_loss = margin_loss
        self.from_checkpoint = from_checkpoint
        self.initial_weight = regressor.weight.clone()
        self.is_first_solve = True

        samples_by_hash = {
            sample.content_hash: sample for source in sources for sample in source.samples
        }
        self.samples = list(samples_by_hash.values())
        rows_by_hash = {content_hash: row for row, content_hash in enumerate(samples_by_hash)}
        rated_sources = [source for source in sources if not source.config.order_only]
        rated_rows = [
            rows_by_hash[sample.content_hash]
            for source in rated_sources
            for sample in source.samples
        ]
        self.rated_rows = torch.tensor(rated_rows, device=model.device)
        self.labels = _stack_labels(rated_sources, model.device)
        pairs: list[tuple[int, int, bool]] = []
        for source in sources:
            if source.config.order_only and margin_loss:
                pairs += _iterate_ranked_pairs(source, rows_by_hash)
        self.pairs = torch.tensor(pairs, dtype=torch.long, device=model.device).view(-1, 3).T

    def solve(self) -> None:
        regressor = self.regressor
        summaries, scores = self._predict_summaries_and_scores()
        # The contribution of the rest of the readout, on the regressor's scale.
        remainder = (scores - regressor.units[1]) / regressor.units[0] - regressor(summaries)
        if self.is_first_solve and self.from_checkpoint:
            rated_scores = (remainder + regressor(summaries))[self.rated_rows]
            regressor.units.copy_(self._match_label_scale(rated_scores))
        elif self.is_first_solve:
            regressor.standardize(summaries[self.rated_rows])
        x = summaries.sub_(regressor.centre).mul_(regressor.scale)
        weight = regressor.weight.clone().requires_grad_()
        bias = regressor.bias.clone().requires_grad_()
        optimizer = torch.optim.LBFGS(
            [weight, bias],
            max_iter=_MAX_LBFGS_ITERATIONS,
            history_size=30,
            line_search_fn="strong_wolfe",
        )

        def evaluate_loss() -> Tensor:
            optimizer.zero_grad()
            loss = self._compute_data_loss(x @ weight + bias + remainder)
            loss = loss + regressor.settings.penalty * (weight - self.initial_weight).square().sum()
            loss.backward()
            return loss

        optimizer.step(evaluate_loss)
        if not weight.isfinite().all():
            raise ZooError("training diverged: the readout's weights are not finite")
        regressor.weight.copy_(weight.detach())
        regressor.bias.copy_(bias.detach())
        self.is_first_solve = False

    def _compute_data_loss(self, scores: Tensor) -> Tensor:
        """Return the summed loss of `scores`, [samples], which are on the regressor's scale."""
        settings = self.regressor.settings
        slope, offset = self.regressor.units
        errors = functional.huber_loss(
            scores[self.rated_rows], (self.labels - offset) / slope, "none", settings.delta
        )
        sample_weights = (settings.label_emphasis * self.labels.clamp(-2, 2)).exp()
        loss = 2 * (errors * sample_weights / sample_weights.mean()).sum()
        # From scratch, the first solve would memorize the ranked groups, and leave the graph
        # layers nothing to learn from them.
        if self.margin_loss and (self.from_checkpoint or not self.is_first_solve):
            loss = loss + self._compute_margin_loss(scores, self.margin_loss)
        return loss

    def _compute_margin_loss(self, scores: Tensor, term: MarginLoss) -> Tensor:
        better_rows, worse_rows, tie_flags = self.pairs
        is_tie = tie_flags > 0
        differences = scores.index_select(0, better_rows) - scores.index_select(0, worse_rows)
        violations = torch.where(is_tie, differences, (term.margin - differences).relu())
        errors = functional.huber_loss(
            violations, torch.zeros_like(violations), "none", self.regressor.settings.delta
        )
        pair_weights = term.weight * torch.where(is_tie, term.tie_weight, 1)
        return 2 * (pair_weights * errors).sum()

    def _match_label_scale(self, scores: Tensor) -> Tensor:
        """Return the slope and offset that give `scores` the mean and deviation of the labels.

        Unlike a regression, this cannot reverse the direction of a checkpoint's scores.
        """
        slope = self.labels.std() / scores.std().clamp(min=1e-3)
        return torch.stack([slope, self.labels.mean() - slope * scores.mean()])

    @torch.no_grad()
    def _predict_summaries_and_scores(self) -> tuple[Tensor, Tensor]:
        """Return the summaries, [samples, width], and raw scores, [samples], without mirroring."""
        model = self.model.eval()
        images = self.features.stream((sample, [0]) for sample in self.samples)
        summaries = []
        scores = []
        for batch in batch_encoded_images(track_progress(images, len(self.samples), "Solving")):
            output = model.predict(batch)
            assert output.nodes.summary is not None
            summaries.append(output.nodes.graph_weights @ output.nodes.summary)
            scores.append(output.raw_score)
        return torch.cat(summaries), torch.cat(scores)


def _find_margin_loss(objective: Objective) -> MarginLoss | None:
    """Return the settings of the first loss term that declares a `pair_margin`."""
    for index, term in enumerate(objective.terms.values()):
        if term.pair_margin:
            return MarginLoss(float(objective.weights[index]), *term.pair_margin)
    return None


def _stack_labels(sources: Sequence[TrainingSource], device: torch.device) -> Tensor:
    return torch.cat([source.standardize_labels(source.samples) for source in sources]).to(device)


def _iterate_ranked_pairs(
    source: TrainingSource, rows_by_hash: dict[str, int]
) -> Iterator[tuple[int, int, bool]]:
    """Yield each pair within a group once, as (better row, worse row, whether they tie)."""
    members_by_group = defaultdict(list)
    for sample in source.samples:
        member = (source.sign * sample.score, rows_by_hash[sample.content_hash])
        members_by_group[sample.group].append(member)
    for members in members_by_group.values():
        for quality, row in members:
            for other_quality, other_row in members:
                if (quality, row) > (other_quality, other_row):
                    yield row, other_row, quality == other_quality
