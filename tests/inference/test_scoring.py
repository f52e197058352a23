"""Scoring with a checkpoint, from Python and from the command line."""

import csv
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import load_weights, make_image, make_noise_tensor, read_doc_example
from PIL import Image
from safetensors.torch import load_file, save_file

import zoo
from zoo.inference.base_scorer import ScoreRange
from zoo.io.tensor_files import TensorFormat


@pytest.fixture(scope="module")
def scorer(trained_run):
    return zoo.load(trained_run, device="cpu")


def test_score_is_independent_of_batch_and_input_type(scorer):
    image = make_image()
    image.save("a.png")
    tensor = torch.from_numpy(np.array(image)).permute(2, 0, 1)
    expected = scorer.score("a.png")
    inputs = [
        make_noise_tensor(300, 40),
        image,
        Path("a.png"),
        Path("a.png").read_bytes(),
        tensor,
        tensor / 255,
        np.asarray(image),
        tensor.flip(-1),
    ]
    assert scorer.score(inputs)[1:] == pytest.approx([expected] * 7, abs=0.01)
    assert scorer.score(torch.stack([tensor, make_noise_tensor(96, 64)]))[0] == expected
    assert scorer.score(".") == [expected]


def test_graphs_of_unequal_size_do_not_affect_each_other():
    model = zoo.build("quickstart", {"model.sampler": {"budget": 12, "size": 32}}).eval()
    images = [make_noise_tensor(*size) for size in ((64, 64), (300, 40), (50, 90))]
    with torch.no_grad():
        torch.testing.assert_close(model(images), torch.cat([model([image]) for image in images]))


def test_scores_equal_the_runs_predictions(scorer, trained_run, label_table):
    with (trained_run.directory / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    scores = scorer.score([label_table.parent / row["image"] for row in rows])
    assert scores == pytest.approx([float(row["prediction"]) for row in rows], abs=0.01)


def test_optimized_model_matches_the_plain_model(trained_run):
    scorer = zoo.load(trained_run, device="cpu", precision="fp32")
    image = make_noise_tensor(96, 64)
    assert scorer.score(image) == pytest.approx(scorer.model([image]).item(), abs=0.01)


@pytest.mark.parametrize("size", [(1, 1), (64, 64), (2000, 20)])
def test_black_image_has_a_finite_score(scorer, size):
    assert np.isfinite(scorer.score(Image.new("RGB", size)))


def test_non_finite_score_is_an_error(trained_run):
    scorer = zoo.load(trained_run, device="cpu")
    scorer.model.calibration.fill_(torch.nan)
    with pytest.raises(zoo.ImageError, match="score is not finite"):
        scorer.score(make_image())


@pytest.mark.parametrize(
    "image",
    [
        torch.rand(64, 64, 3),
        torch.rand(3, 8, 8) * 255,
        torch.full((3, 8, 8), torch.nan),
        torch.zeros(3, 8, 8).long(),
        [7],
    ],
)
def test_invalid_tensor_is_rejected(scorer, image):
    with pytest.raises(zoo.ZooError):
        scorer.score(image)


def test_score_range_converts_and_formats_scores():
    rising = ScoreRange(0, 100)
    falling = ScoreRange(5, 1)
    assert (rising.sign, rising.to_points(30), rising.format_score(30)) == (1, 30, "30.00")
    assert (falling.sign, falling.to_points(2), falling.format_score(2)) == (-1, 75, "2.0000")
    assert str(falling) == "1 to 5, lower is better"


def test_loss_gradient_improves_the_score(scorer):
    images = (make_noise_tensor(64, 64)[None] / 255).requires_grad_()
    scorer.loss(images).backward()
    improved = (images - 0.002 * images.grad.sign()).detach()
    assert scorer.score(improved)[0] > scorer.score(images)[0]


@pytest.mark.parametrize("higher_is_better", [True, False])
def test_loss_is_the_distance_from_the_best_label(scorer, higher_is_better, monkeypatch):
    images = make_noise_tensor(64, 64)[None] / 255
    (score,) = scorer.score(images)
    scale = {"low": score - 10, "high": score + 30, "higher_is_better": higher_is_better}
    monkeypatch.setattr(scorer, "scale", scorer.scale.model_copy(update=scale))
    assert scorer.loss(images).item() == pytest.approx(0.75 if higher_is_better else 0.25, abs=1e-3)


def test_default_checkpoint_supplies_details_but_not_the_score(
    trained_run, detail_scorer, monkeypatch
):
    scorer = zoo.load(trained_run, device="cpu")
    monkeypatch.setattr("zoo.checkpoints.catalog.DEFAULT_CHECKPOINT", detail_scorer.file)
    image = make_image()
    assert scorer.score(image) != detail_scorer.score(image)
    assert scorer.details(image) == detail_scorer.details(image) | {"score": scorer.score(image)}


def test_documented_metric_averages_over_a_data_loader(trained_run, scorer):
    namespace = {}
    code = read_doc_example("scoring.md", "torchmetrics")
    exec(code.replace("uhd-fast", str(trained_run.directory)), namespace)
    metric = namespace["Quality"]()
    images = [make_noise_tensor(64, 64, seed) / 255 for seed in range(5)]
    for batch in torch.utils.data.DataLoader(images, batch_size=2):
        metric.update(batch)
    assert metric.clone().compute().item() == pytest.approx(np.mean(scorer.score(images)), abs=0.01)


def test_scorer_moves_pickles_and_explains(trained_run):
    make_image().save("a.png")
    content = Path("a.png").read_bytes()
    scorer = zoo.load(trained_run)
    assert scorer.to(torch.device("cpu"), "bf16") is scorer
    assert pickle.loads(pickle.dumps(scorer)).score(content) == scorer.score("a.png")
    assert scorer.score(content) != scorer.to("cpu", "fp32").score(content)
    explanation = scorer.explain(content)
    assert explanation.score == scorer.score(content)
    zoo.draw(explanation, "map.png")
    assert Image.open("map.png").width > 1000
    with pytest.raises(zoo.ImageError, match="corrupt"):
        scorer.score(b"not an image")


def test_explanation_locates_the_distortion(detail_scorer):
    pixels = np.array(make_image(600, 400), float)
    pixels[:, :300] += np.random.default_rng(0).normal(0, 30, (400, 300, 3))
    image = pixels.clip(0, 255).astype(np.uint8)
    explanation = detail_scorer.explain(image)
    quality = explanation.quality
    assert quality.shape == (64, 96)
    assert quality[:, :32].mean() < explanation.score < quality[:, -32:].mean()
    assert explanation.attention.sum() == pytest.approx(1)
    (row,) = detail_scorer.stream_rows([image])
    most_attended = explanation.positions[explanation.attention.argmax()]
    assert row["spot"] == pytest.approx(most_attended, abs=1e-4)


def test_directory_scoring_continues_past_unreadable_files(trained_run, invoke_cli):
    Path("photos/inner").mkdir(parents=True)
    make_image().save("photos/a.jpg")
    make_image().save("photos/inner/z.png")
    Path("photos/cut.jpg").write_bytes(Path("photos/a.jpg").read_bytes()[:900])
    for name in ("empty.png", "raw.dng", "new.jxl", "notes.txt", "._a.jpg"):
        Path("photos", name).touch()
    options = ("--checkpoint", trained_run.directory, "--format=json")
    result = invoke_cli("score", "photos", "gone.jpg", *options, status=1)
    rows = map(json.loads, result.stdout.splitlines())
    keys_by_name = {Path(row["path"]).name: set(row) for row in rows}
    scored = dict.fromkeys(("a.jpg", "z.png"), frozenset({"path", "score"}))
    failed_names = ("cut.jpg", "empty.png", "raw.dng", "new.jxl", "gone.jpg")
    assert keys_by_name == scored | dict.fromkeys(failed_names, frozenset({"path", "error"}))
    assert "cut.jpg" in result.stderr and "Skipped 2 files" in result.stderr


def test_stream_reads_a_bounded_number_of_images_ahead(scorer):
    indices = iter(range(10_000))
    next(scorer.stream(make_noise_tensor(32, 32) for _ in indices))
    assert next(indices) < 40


def test_sort_and_threshold_options(trained_run, label_table, invoke_cli):
    def run_score_command(*options, status=0):
        arguments = (label_table.parent, "--checkpoint", trained_run.directory, "--format=csv")
        output = invoke_cli("score", *arguments, *options, status=status).stdout
        return [float(row["score"]) for row in csv.DictReader(output.splitlines())]

    ranked = run_score_command("--sort=best")
    assert len(ranked) == 60 and ranked == sorted(ranked, reverse=True)
    assert run_score_command("--sort=worst", f"--below={ranked[9]}") == ranked[:9:-1]
    selected = run_score_command(f"--fail-below={ranked[9]}", f"--above={ranked[9]}", status=1)
    assert len(selected) == 10


def test_file_names_are_escaped_in_every_output(trained_run, invoke_cli):
    names = ["=1+1.png", "<img src=x onerror=alert(1)>.png", "[bold]\x1b[2J$x^$.png"]
    for name in names:
        make_image().save(name)
    options = ("--checkpoint", trained_run.directory)
    assert "\n'=1+1.png," in invoke_cli("score", *names, *options, "--format=csv").stdout
    output = invoke_cli("score", *names, *options, "--html=sheet.html").stdout
    assert "\x1b" not in output and "[bold]\\x1b[2J" in output
    page = Path("sheet.html").read_text()
    assert "<img src=x" not in page and "&lt;img src=x" in page
    assert page.count("data:image/jpeg") == 6
    invoke_cli("explain", names[2], *options, "--out=map.png")
    assert Image.open("map.png").width > 1000
    result = invoke_cli("explain", names[0], *options, "--out", names[0], status=2)
    assert "is an input" in result.stderr


class UnpicklingMarker:
    """Creates the file `unpickled` if it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_corrupt_foreign_and_newer_checkpoints_are_rejected(trained_run, invoke_cli):
    content = (trained_run.directory / "model.safetensors").read_bytes()
    Path("truncated").write_bytes(content[:-50])
    Path("flipped").write_bytes(content[:-50] + bytes([content[-50] ^ 1]) + content[-49:])
    Path("pickle").write_bytes(pickle.dumps(UnpicklingMarker()))
    torch.save(UnpicklingMarker(), "torch")
    save_file({"w": torch.ones(1)}, "foreign")
    TensorFormat("checkpoint", 3).write(Path("newer"), {}, {})
    expected_messages = {
        "truncated": "corrupt",
        "flipped": "corrupt",
        "pickle": "never opened",
        "torch": "never opened",
        "foreign": "not a checkpoint",
        "newer": "newer release",
        "absent": "no checkpoint",
    }
    for name, message in expected_messages.items():
        assert message in invoke_cli("score", "a.png", "--checkpoint", name, status=2).stderr
    assert not Path("unpickled").exists()


def test_checkpoint_contains_no_directory_names(trained_run, label_table):
    content = (trained_run.directory / "model.safetensors").read_bytes()
    assert str(label_table.parent).encode() not in content


def test_downloadable_backbone_is_omitted_and_verified(tiny_recipe, mock_hub_file):
    run = zoo.train(tiny_recipe, ["model.backbone.pretrained=true"])
    assert not [name for name in load_weights(run) if "backbones" in name]
    zoo.load(run)
    weights = load_file(mock_hub_file)
    save_file(weights | {"bn1.bias": weights["bn1.bias"] + 1}, mock_hub_file)
    with pytest.raises(zoo.ZooError, match="that the checkpoint was trained on"):
        zoo.load(run)


def test_eval_reproduces_test_metrics_and_excludes_seen_images(
    trained_run, writable_label_table, invoke_cli
):
    def run_eval_command(*arguments):
        return json.loads(invoke_cli("eval", *arguments, "--format=json").stdout)

    directory = trained_run.directory
    metrics = trained_run.metrics["test"] | {"split": "all", "left_out": 48}
    expected = pytest.approx(metrics, abs=1e-3)
    assert run_eval_command(directory) == expected
    shutil.copy(directory / "model.safetensors", "alone.safetensors")
    overrides = (f"data.labels={writable_label_table}", "data.split_seed=5")
    assert run_eval_command("alone.safetensors", *overrides) == expected
    assert "no data to evaluate on" in invoke_cli("eval", "alone.safetensors", status=2).stderr
    assert "only data.* keys" in invoke_cli("eval", directory, "seed=1", status=2).stderr
