"""The weighted sum of loss terms, each normalized by its running magnitude (Eq. 14 to 18)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from zoo.components.losses import Term
from zoo.components.readouts import ClosedForm, Readout
from zoo.components.structures import Prediction, Targets
from zoo.config.options import build_component
from zoo.config.schema import Recipe
from zoo.errors import ZooError

_EPSILON = 1e-8


@dataclass(frozen=True)
class BatchPart:
    """The consecutive rows of a batch that come from one source.

    Attributes:
        rows: The rows.
        targets: Their standardized labels, and which pairs of them are comparable.
        order_only: Whether the source's labels are only an order within each group.
    """

    rows: slice
    targets: Targets
    order_only: bool = False


class Objective(nn.Module):
    """The training loss of a recipe.

    Args:
        recipe: The recipe, for its loss terms and the kinds of its sources.
        readout: The model's readout, which must provide the extras that the terms require.

    Attributes:
        terms: The loss terms, by registered name.
        learned: The terms that have parameters. They train with the model, but are not stored in
            its checkpoint.
        weights: The weight of each term, [terms].
        running: The running magnitude of each term, [terms]; 0 until the term is first defined.

    Raises:
        ZooError: If the terms, the readout and the sources are incompatible.
    """

    running: Tensor
    weights: Tensor

    def __init__(self, recipe: Recipe, readout: Readout) -> None:
        super().__init__()
        self.decay = recipe.train.loss_ema
        self.terms: dict[str, Term] = {
            name: build_component("loss", spec | {"name": name})
            for name, spec in recipe.loss.items()
        }
        self.learned = nn.ModuleList(
            term for term in self.terms.values() if isinstance(term, nn.Module)
        )
        weights = torch.tensor([spec["weight"] for spec in recipe.loss.values()])
        self.register_buffer("weights", weights, persistent=False)
        self.register_buffer("running", torch.zeros(len(weights)))
        _check_compatibility(self.terms, recipe, readout)

    def forward(self, prediction: Prediction, parts: Sequence[BatchPart]) -> tuple[Tensor, Tensor]:
        """Compute the loss of a batch, and update the running magnitudes.

        Args:
            prediction: The head's output for the whole batch.
            parts: The rows and targets of each source.

        Returns:
            The total loss, a scalar, and the detached unweighted terms, [terms].
        """
        values = torch.stack(
            [_average_over_parts(term, prediction, parts) for term in self.terms.values()]
        )
        if self.decay is None:
            return (self.weights * values).sum(), values.detach()
        # The average starts at the first nonzero value. 0 means that a term was undefined.
        magnitude = values.detach().abs()
        averaged = self.running.lerp(magnitude, 1 - self.decay)
        updated = torch.where(self.running > 0, averaged, magnitude)
        self.running.copy_(torch.where(magnitude > 0, updated, self.running))
        scale = torch.where(self.running > 0, 1 / (self.running + _EPSILON), 0)
        return (self.weights * scale * values).sum(), values.detach()


def _check_compatibility(terms: dict[str, Term], recipe: Recipe, readout: Readout) -> None:
    order_only_flags = [source.order_only for source in recipe.data.get_sources()]
    readout_name = recipe.model.readout["name"]
    if order_only_flags[0]:
        raise ZooError(
            "data: the first source must be rated, not order_only, because model selection and "
            "calibration use it"
        )
    if any(order_only_flags) and isinstance(readout, ClosedForm):
        raise ZooError(
            f"data: the readout {readout_name} is solved on ratings, and would ignore the "
            "order-only source"
        )
    for name, term in terms.items():
        missing_extras = sorted(set(term.required_extras) - set(readout.provides))
        if missing_extras:
            raise ZooError(
                f"loss.{name}: requires a readout that provides {', '.join(missing_extras)}, "
                f"and {readout_name} does not"
            )
    for order_only in set(order_only_flags):
        if not any(_is_applicable(term, order_only) for term in terms.values()):
            kind = "order-only" if order_only else "rated"
            raise ZooError(f"loss: no term applies to the {kind} data; add rank, for example")


def _is_applicable(term: Term, order_only: bool) -> bool:
    return term.applies_to_order_only if order_only else term.applies_to_rated


def _average_over_parts(term: Term, prediction: Prediction, parts: Sequence[BatchPart]) -> Tensor:
    """Average a term over the sources. Rated sources count as one, with equal weight per image."""
    rated_count = sum(len(part.targets.score) for part in parts if not part.order_only)
    values = []
    total_weight = 0.0
    for part in parts:
        if _is_applicable(term, part.order_only):
            weight = 1 if part.order_only else len(part.targets.score) / rated_count
            values.append(weight * term(prediction.select_images(part.rows), part.targets))
            total_weight += weight
    if not values:
        return prediction.score.new_zeros(())
    return torch.stack(values).sum() / total_weight
