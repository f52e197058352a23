"""The paper's Eq. 3 to 18, against plain loops in the paper's notation."""

import math

import numpy as np
import pytest
import torch
from conftest import make_nodes, make_noise_tensor

import zoo
from zoo.components.graphs import HybridKnn
from zoo.components.readouts import Readout
from zoo.components.samplers.placement import fit_grid
from zoo.components.samplers.regular import Grid
from zoo.components.structures import Prediction, Targets
from zoo.config.recipe import load_recipe
from zoo.models.build import assemble_model
from zoo.models.complexity import count_macs, count_parameters
from zoo.training.objective import BatchPart, Objective


def compute_reference_adjacency(h, p, k, spatial_weight, tau, is_literal, is_symmetric=False):
    """Eq. 5 to 7, for node features `h` and positions `p`."""
    n = len(h)
    pairs = [(i, j) for i in range(n) for j in range(n) if i != j]
    spatial = np.array([math.dist(p[i], p[j]) for i, j in pairs])
    feature = np.array([1 - h[i] @ h[j] / math.hypot(*h[i]) / math.hypot(*h[j]) for i, j in pairs])
    spatial = (spatial - spatial.mean()) / spatial.std()
    feature = (feature - feature.mean()) / feature.std()
    distances = spatial_weight * spatial + (1 - spatial_weight) * feature
    hybrid = dict(zip(pairs, distances, strict=True))
    origin = 0 if is_literal else min(hybrid.values())
    adjacency = np.eye(n)
    for i in range(n):
        for _, j in sorted((hybrid[i, j], j) for j in range(n) if j != i)[:k]:
            adjacency[i, j] = math.exp(-((hybrid[i, j] - origin) ** 2) / tau)
    degrees = adjacency.sum(1)
    if is_symmetric:
        return adjacency / np.sqrt(np.outer(degrees, degrees))
    return adjacency / degrees[:, None]


def test_eq_3_positions_are_normalized_patch_centers():
    model = zoo.build("quickstart")
    encoded = model.encoder(model.encoder.sample(make_noise_tensor(200, 100)))
    positions = model.encoder.collate([encoded], model.device).positions[0]
    expected = [(x / 200, y / 100) for y in (32, 50, 68) for x in (32, 100, 168)]
    torch.testing.assert_close(positions, torch.tensor(expected))


@pytest.mark.parametrize(
    ("budget", "size", "expected"),
    [
        (216, (3840, 2560), (18, 12)),
        (216, (2560, 3840), (12, 18)),
        (150, (3840, 2560), (15, 10)),
        (220, (3840, 2160), (20, 11)),
    ],
)
def test_eq_4_grid_matches_the_aspect_ratio(budget, size, expected):
    assert fit_grid(budget, *torch.tensor(size).double()) == expected


def test_fixed_grid_is_transposed_for_a_portrait_image():
    boxes = Grid(size=16)(make_noise_tensor(200, 300)).boxes
    assert (len(boxes[:, 0].unique()), len(boxes[:, 1].unique())) == (12, 18)


@pytest.mark.parametrize("affinity", ["literal", "shifted"])
@pytest.mark.parametrize("normalization", ["row", "symmetric"])
@pytest.mark.parametrize("spatial_weight", [0.0, 0.7, 1.0])
def test_eq_5_to_7_adjacency(affinity, normalization, spatial_weight):
    torch.manual_seed(0)
    features = torch.randn(12, 8)
    positions = torch.rand(12, 2)
    nodes = make_nodes([features], [positions])
    builder = HybridKnn(
        k=3, spatial_weight=spatial_weight, affinity=affinity, normalization=normalization
    )
    expected = compute_reference_adjacency(
        features.numpy(),
        positions.numpy(),
        k=3,
        spatial_weight=spatial_weight,
        tau=0.35,
        is_literal=affinity == "literal",
        is_symmetric=normalization == "symmetric",
    )
    np.testing.assert_allclose(builder(nodes.features, nodes)[1][0], expected, atol=1e-5)


def test_eq_8_to_13_score_from_node_features():
    model = zoo.build("quickstart", ["model.projection.standardize=false"]).eval()
    torch.manual_seed(1)
    for name, tensor in model.head.state_dict().items():
        if "var" in name:
            tensor.uniform_(0.5, 2)
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.2)
    model.calibration.copy_(torch.tensor([7.0, 50.0]))
    state = {name: tensor.double().numpy() for name, tensor in model.head.state_dict().items()}
    features = torch.randn(9, model.encoder.width)
    positions = torch.rand(9, 2)

    def apply_linear(name, x):
        return x @ state[f"{name}.weight"].T + state[f"{name}.bias"]

    def apply_mlp(name, x):
        return apply_linear(f"{name}.3", np.maximum(0, apply_linear(f"{name}.0", x)))

    h = apply_linear("projection.linear", features.numpy())
    adjacency = compute_reference_adjacency(h, positions.numpy(), 4, 0.7, 0.35, is_literal=False)
    for block in ("blocks.0", "blocks.1"):
        u = adjacency @ h @ state[f"{block}.layer.conv.weight"] + state[f"{block}.layer.conv.bias"]
        u = u - state[f"{block}.norm.running_mean"]
        u = u / np.sqrt(state[f"{block}.norm.running_var"] + 1e-5)
        u = np.maximum(0, u * state[f"{block}.norm.weight"] + state[f"{block}.norm.bias"])
        h = 0.55 * u + 0.45 * h
    attention = np.exp(apply_mlp("readout.gate", h)[:, 0])
    attention /= attention.sum()
    expected = 7 * apply_mlp("readout.regressor", attention @ h)[0] + 50

    with torch.no_grad():
        prediction = model.head(make_nodes([features], [positions]))
    np.testing.assert_allclose(prediction.weights[0], attention, atol=1e-4)
    assert float(model.calibrate(prediction.score)) == pytest.approx(expected, abs=1e-3)


def test_rated_images_have_equal_loss_weight_across_sources():
    objective = Objective(load_recipe("quickstart", {"loss": "mse"}), Readout())
    parts = [
        BatchPart(slice(start, end), Targets(torch.zeros(end - start), None))
        for start, end in ((0, 5), (5, 6))
    ]
    prediction = Prediction(torch.arange(6.0), torch.ones(6, 1))
    assert objective(prediction, parts)[1].item() == pytest.approx(55 / 6)


def compute_reference_terms(p, y):
    """The mse, correlation, rank and variance terms, for predictions `p` and labels `y`."""
    indices = range(len(p))
    rank_losses = [
        math.log1p(math.exp(p[j] - p[i])) for i in indices for j in indices if y[i] > y[j]
    ]
    return np.array(
        [
            np.mean((p - y) ** 2),
            1 - np.corrcoef(p, y)[0, 1],
            np.mean(rank_losses),
            (p.std() - y.std()) ** 2,
        ]
    )


def test_eq_14_to_18_objective_and_gradient():
    weights = {"mse": 0.4, "correlation": 0.3, "rank": 0.2, "variance": 0.1}
    recipe = load_recipe("quickstart", {"loss": weights, "train.loss_ema": 0.9})
    objective = Objective(recipe, Readout())
    rng = np.random.default_rng(0)
    moving_average = None
    for _ in range(4):
        p, y = rng.normal(size=(2, 6))
        terms = compute_reference_terms(p, y)
        moving_average = terms if moving_average is None else 0.9 * moving_average + 0.1 * terms
        scale = np.array(list(weights.values())) / (moving_average + 1e-8)
        expected_gradient = [
            scale @ (compute_reference_terms(p + h, y) - compute_reference_terms(p - h, y)) / 2e-6
            for h in 1e-6 * np.eye(6)
        ]

        score = torch.tensor(p, dtype=torch.float32, requires_grad=True)
        targets = Targets(torch.tensor(y, dtype=torch.float32), ~torch.eye(6, dtype=torch.bool))
        total, _ = objective(Prediction(score, torch.ones(6, 1)), [BatchPart(slice(0, 6), targets)])
        total.backward()
        assert total.item() == pytest.approx(scale @ terms, rel=1e-4)
        np.testing.assert_allclose(score.grad, expected_gradient, rtol=1e-3, atol=1e-5)


def test_uhd_gcn_matches_the_papers_parameter_and_mac_counts():
    model = assemble_model(load_recipe("uhd-gcn"))
    assert round(count_parameters(model) / 1e6, 2) == 25.61
    assert round(count_macs(model) / 1e9) == 1154
