"""Closed-form ridge regression, with the penalty chosen by leave-one-group-out validation."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# The candidate penalties, as multiples of the mean squared norm of a centered row.
_RELATIVE_PENALTIES = [10 ** (step / 4) for step in range(-12, 17)]


@dataclass(frozen=True)
class RidgeFit:
    """The solution of a ridge regression.

    Attributes:
        weight: `[width]`.
        bias: A scalar.
        penalty: The penalty that was used.
        error: The leave-one-group-out mean squared error at that penalty.
    """

    weight: Tensor
    bias: Tensor
    penalty: float
    error: float


def fit_ridge(
    x: Tensor, labels: Tensor, groups: Sequence[Hashable], penalty: float | None = None
) -> RidgeFit:
    """Minimize the summed squared errors plus `penalty` times the squared weights.

    Args:
        x: `[rows, width]`.
        labels: `[rows]`.
        groups: One key per row. Rows with the same key are left out together.
        penalty: A fixed penalty, or None for the candidate with the lowest validation error.

    Returns:
        The solution. The bias is not penalized.
    """
    feature_mean = x.mean(0)
    label_mean = labels.mean()
    x = x - feature_mean
    y = (labels - label_mean).double()
    basis, eigenvalues = _compute_left_svd(x)
    coefficients = basis.T @ y
    group_batches = _batch_groups_by_size(groups)

    def compute_validation_error(candidate: float) -> float:
        # With hat matrix H and residuals r, a left-out group has errors (I - H[g, g])^-1 r[g].
        shrinkage = eigenvalues / (eigenvalues + candidate)
        residuals = y - basis @ (shrinkage * coefficients)
        total = 0.0
        for rows in group_batches:
            group_basis = basis[rows]  # [groups, group_size, rank]
            identity = torch.eye(rows.shape[1]).to(group_basis)
            system = identity - (group_basis * shrinkage) @ group_basis.mT - 1 / len(x)
            total += float(torch.linalg.solve(system, residuals[rows][..., None]).square().sum())
        return total / len(x)

    mean_squared_norm = max(float(eigenvalues.sum()) / len(x), 1e-12)
    candidates = [penalty] if penalty else [mean_squared_norm * p for p in _RELATIVE_PENALTIES]
    error, best_penalty = min(
        (compute_validation_error(candidate), candidate) for candidate in candidates
    )
    weight = x.T @ (basis @ (coefficients / (eigenvalues + best_penalty))).to(x)
    return RidgeFit(weight, label_mean - feature_mean @ weight, best_penalty, error)


def _compute_left_svd(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the left singular vectors and squared singular values, via the smaller Gram matrix."""
    is_wide = x.shape[1] >= len(x)
    eigenvalues, vectors = torch.linalg.eigh((x @ x.T if is_wide else x.T @ x).double())
    is_significant = eigenvalues > 1e-6 * eigenvalues[-1].abs()  # The rest is fp32 rounding error.
    eigenvalues = eigenvalues[is_significant]
    vectors = vectors[:, is_significant]
    if is_wide:
        return vectors, eigenvalues
    return x.double() @ vectors / eigenvalues.sqrt(), eigenvalues


def _batch_groups_by_size(groups: Sequence[Hashable]) -> list[Tensor]:
    """Return one `[groups, group_size]` tensor of row indices per distinct group size."""
    if len(set(groups)) <= 1:  # Leaving out the only group would leave nothing to fit.
        groups = range(len(groups))
    rows_by_group = defaultdict(list)
    for row, group in enumerate(groups):
        rows_by_group[group].append(row)
    groups_by_size = defaultdict(list)
    for rows in rows_by_group.values():
        groups_by_size[len(rows)].append(rows)
    return [torch.tensor(batch) for batch in groups_by_size.values()]
