"""Ridge regression, BRISQUE and NIQE, checked against their equations in NumPy and SciPy."""

import numpy as np
import pytest
import torch
from conftest import build_component, make_image, make_nodes
from scipy import ndimage, optimize, special, stats

import zoo
from zoo.components.readouts.least_squares import fit_ridge
from zoo.components.structures import Layout, Nodes, Part
from zoo.models.inputs import validate_image


def solve_normal_equations(x, y, penalty):
    """Return the weights followed by the bias, which is not penalized."""
    x = np.c_[x, np.ones(len(x))]
    return np.linalg.solve(x.T @ x + np.diag([penalty] * (x.shape[1] - 1) + [0]), x.T @ y)


@pytest.mark.parametrize("width", [5, 60])
@pytest.mark.parametrize("group_size", [1, 4])
def test_ridge_solution_and_validation_error_match_explicit_refits(width, group_size):
    rng = np.random.default_rng(0)
    groups = np.arange(30) // group_size
    x = rng.normal(3, 1, (30, width))
    y = x[:, :3].sum(1) + rng.normal(0, 1, 30)

    def compute_validation_error(penalty):
        errors = []
        for group in set(groups):
            is_held_out = groups == group
            solution = solve_normal_equations(x[~is_held_out], y[~is_held_out], penalty)
            errors += list(x[is_held_out] @ solution[:-1] + solution[-1] - y[is_held_out])
        return np.mean(np.square(errors))

    fit = fit_ridge(torch.tensor(x).float(), torch.tensor(y).float(), groups.tolist())
    expected = solve_normal_equations(x, y, fit.penalty)
    np.testing.assert_allclose([*fit.weight, fit.bias], expected, atol=2e-3)
    assert fit.error == pytest.approx(compute_validation_error(fit.penalty), rel=1e-3)
    assert fit.error < compute_validation_error(3 * fit.penalty)
    assert fit.error < compute_validation_error(fit.penalty / 3)


def test_ridge_on_constant_features_predicts_label_mean():
    fit = fit_ridge(torch.ones(4, 3), torch.tensor([1.0, 2, 3, 6]), "aaaa")
    assert fit.weight.tolist() == [0, 0, 0]
    assert fit.bias.item() == 3


def test_ridge_descriptor_pools_maps_and_separates_views():
    layout = Layout(3, False, None, view_count=2, parts=[Part(1, 2, 1), Part(1)])
    x = torch.tensor([[1.0, 3, 10], [3, 5, 20], [7, 9, 60]]).expand(2, 3, 3)
    view = torch.tensor([[0, 0, 1], [1, 1, 1]])
    nodes = Nodes(x, torch.zeros(2, 3, 4), view, torch.ones(2, 3, dtype=torch.bool), torch.eye(2))
    descriptors = build_component("readout", "ridge", 3, layout).describe(x, nodes)
    expected = [[3, 15, 8, 60], [14 / 3, 30, 14 / 3, 30]]  # The second graph has no view 0.
    torch.testing.assert_close(descriptors, torch.tensor(expected))


def test_ridge_takes_no_steps_and_ignores_held_out_labels(writable_label_table, monkeypatch):
    monkeypatch.setattr("zoo.training.engine.Trainer.run_step", None)
    monkeypatch.setattr("zoo.reports.run.render_run_report", lambda *args, **kwargs: "")
    header, *lines = writable_label_table.read_text().splitlines()
    recipe = {"extends": "brisque", "model.readout": "ridge", "model.sampler.size": 64}
    splits = ["train"] * 42 + ["validation"] * 6 + ["test"] * 12

    def train_with_held_out_sign(sign):
        rows = []
        for line, split in zip(lines, splits, strict=True):
            image, score, *other_cells = line.split(",")
            score = score if split == "train" else f"{sign}{score}"
            rows.append(",".join([image, score, *other_cells, split]))
        writable_label_table.write_text("\n".join([f"{header},split", *rows]))
        run = zoo.train(recipe, {"data.labels": writable_label_table})
        return zoo.load(run).model.head.readout.state_dict(), run.metrics["test"]["srcc"]

    state, srcc = train_with_held_out_sign("")
    negated_state, negated_srcc = train_with_held_out_sign("-")
    torch.testing.assert_close(state, negated_state, rtol=0, atol=0)
    assert srcc > 0.5
    assert negated_srcc == pytest.approx(-srcc)


def test_closed_form_readout_rejects_order_only_source():
    sources = [{"labels": "a.csv"}, {"labels": "b.csv", "order_only": True}]
    with pytest.raises(zoo.ZooError, match="would ignore the order-only source"):
        zoo.train("brisque", {"data.sources": sources, "loss.rank": 1})


@pytest.mark.parametrize("landmarks", [40, 200])
def test_kernel_ridge_fits_nonlinear_function(landmarks):
    x = torch.randn(200, 2, generator=torch.Generator().manual_seed(0))
    y = x[:, 0] * x[:, 1]
    readout = build_component("readout", "kernel_ridge", 2, landmarks=landmarks)
    readout.solve(x[:150], y[:150], range(150))
    scores = readout(x[150:, None], torch.ones(50, 1, dtype=torch.bool)).score
    assert (scores - y[150:]).abs().median() < 0.02


def solve_shape_parameter(ratio):
    """Return the shape of the generalized Gaussian for which E[|x|]^2 / E[x^2] is `ratio`."""

    def compute_residual(shape):
        return special.gamma(2 / shape) ** 2 / special.gamma([1 / shape, 3 / shape]).prod() - ratio

    return optimize.brentq(compute_residual, 0.2, 10)


def test_scene_statistics_match_brisque_equations():
    noise = torch.randn(1, 64, 64, generator=torch.Generator().manual_seed(0))
    pixels = (validate_image(make_image(64, 64)) / 255 + 0.01 * noise).clamp(0, 1)
    backbone = build_component("backbone", "scene_statistics", "", (64, 64), sharpness=True)
    with torch.autocast("cpu", torch.bfloat16):
        actual, _, sharpness = backbone(pixels[None])

    luma = 255 * np.tensordot([0.299, 0.587, 0.114], pixels.double().numpy(), 1)
    mean = ndimage.gaussian_filter(luma, 7 / 6, mode="nearest", radius=3)
    std = np.sqrt(ndimage.gaussian_filter(luma**2, 7 / 6, mode="nearest", radius=3) - mean**2)
    x = (luma - mean) / (std + 1)
    expected = [solve_shape_parameter(abs(x).mean() ** 2 / (x**2).mean()), (x**2).mean()]
    for row_offset, column_offset in ((0, 1), (1, 0), (1, 1), (1, -1)):
        products = x * ndimage.shift(x, (-row_offset, -column_offset), order=0, cval=np.nan)
        products = products[~np.isnan(products)]
        left_variance = np.mean(products[products < 0] ** 2)
        right_variance = np.mean(products[products > 0] ** 2)
        skew = np.sqrt(left_variance / right_variance)
        ratio = abs(products).mean() ** 2 / (products**2).mean()
        shape = solve_shape_parameter(ratio * (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2)
        gamma_1, gamma_2, gamma_3 = special.gamma(np.array([1, 2, 3]) / shape)
        scales = np.sqrt(np.array([left_variance, right_variance]) * gamma_1 / gamma_3)
        product_mean = (scales[1] - scales[0]) * gamma_2 / gamma_1
        expected += [shape, product_mean, left_variance, right_variance]
    np.testing.assert_allclose(actual.flatten(), expected, rtol=5e-3, atol=1e-4)
    assert sharpness.item() == pytest.approx(std.mean(), rel=1e-3)
    assert all(stage.isfinite().all() for stage in backbone(torch.ones(1, 3, 64, 64)))


@pytest.mark.parametrize("shape", [0.6, 1, 2])
def test_scene_statistics_recover_shape_of_generalized_gaussian(shape):
    values = torch.tensor(stats.gennorm.rvs(shape, size=(1, 1, 300, 300), random_state=0)).float()
    backbone = build_component("backbone", "scene_statistics", "", (64, 64))
    assert backbone._compute_statistics(values)[0, 0].item() == pytest.approx(shape, rel=0.03)


def test_niqe_reference_uses_sharp_patches_of_best_rated_images():
    layout = Layout(20, False, None, parts=[Part(3), Part(1, name="sharpness", offset=3)])
    readout = build_component("readout", "naturalness", 4, layout, share=0.5)
    images = list(torch.rand(4, 20, 4, generator=torch.Generator().manual_seed(0)))
    images[0] = images[0][:9]
    nodes = make_nodes(images, [torch.zeros(len(image), 2) for image in images])
    readout.solve(readout.describe(nodes.features, nodes), torch.tensor([1.0, 0, 2, -1]), "abcd")

    best_images = (images[0], images[2])
    reference = np.concatenate([x[x[:, 3] > 0.75 * x[:, 3].max(), :3] for x in best_images])
    for image, score in zip(images, readout(nodes.features, nodes.valid).score, strict=True):
        features = image[:, :3].numpy()
        difference = reference.mean(0) - features.mean(0)
        covariance = (np.cov(reference.T) + np.cov(features.T)) / 2
        distance = np.sqrt(difference @ np.linalg.pinv(covariance) @ difference)
        assert np.expm1(-score.item()) == pytest.approx(distance, rel=1e-3)
