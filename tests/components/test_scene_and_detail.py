"""The components of `uhd-fast`: its sampler, summary, graph and readout."""

import math
from unittest import mock

import pytest
import torch
from conftest import DETAIL_OVERRIDES, make_image, make_noise_tensor
from PIL import Image, ImageDraw

import zoo
from zoo.components.measures import MEASURE_NAMES
from zoo.components.readouts.damage_costs.costs import COSTS
from zoo.components.samplers.borders import detect_content_box
from zoo.components.samplers.scene import SceneAndDetail
from zoo.distortions.operations import add_border, compress_image
from zoo.models.inputs import validate_image

POINTS_PER_STD = 19
WINDOW_COUNT = 18  # Two for each of the 3x3 cells of DETAIL_OVERRIDES. They are the first nodes.


def get_window_boxes(patches, width, height):
    """Return the boxes of the two detail mosaics, in pixels."""
    return (patches.boxes[:2].flatten(0, 1) * torch.tensor([width, height] * 2)).round().int()


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_windows_equal_native_pixels_in_their_boxes(is_mirrored):
    image = make_noise_tensor(900, 700) // 2
    image[..., 450:] += 60
    if is_mirrored:
        image = image.flip(-1)
    patches = SceneAndDetail(cells=3)(image)
    windows = patches.pixels[:2].unfold(2, 64, 64).unfold(3, 64, 64).permute(0, 2, 3, 1, 4, 5)
    boxes = get_window_boxes(patches, 900, 700)
    for window, (left, top, right, bottom) in zip(windows.flatten(0, 2), boxes, strict=True):
        actual = window.flip(-1) if is_mirrored else window
        assert torch.equal(actual, image[:, top:bottom, left:right])


def test_window_covers_small_object_in_noisy_image():
    image = make_noise_tensor(3000, 2000) // 16 + 120
    image[:, 1490:1510, 2090:2110] = 0
    boxes = get_window_boxes(SceneAndDetail()(image), 3000, 2000)
    starts_before = (boxes[:, :2] <= torch.tensor([2090, 1490])).all(1)
    ends_after = (boxes[:, 2:] >= torch.tensor([2110, 1510])).all(1)
    assert (starts_before & ends_after).any()


@pytest.mark.parametrize("size", [(1501, 900), (333, 1000)])
def test_patches_are_invariant_to_horizontal_flip(size):
    sampler = SceneAndDetail()
    image = validate_image(make_image(*size))
    assert torch.equal(sampler(image).pixels, sampler(image.flip(-1)).pixels)


@pytest.mark.parametrize("color", [(255, 255, 255), (0, 0, 0), (200, 30, 40)])
@pytest.mark.parametrize("outer_size", [(1200, 1200), (640, 440), (600, 600)])
def test_border_is_detected_after_jpeg_compression(color, outer_size):
    image = compress_image(add_border(make_image(600, 400), outer_size, color), "JPEG", 90)
    left = (outer_size[0] - 600) // 2
    top = (outer_size[1] - 400) // 2
    actual = detect_content_box(validate_image(image)).tolist()
    assert actual == pytest.approx((left, top, left + 600, top + 400), abs=8)


def test_plain_backdrop_is_not_detected_as_border():
    mask = Image.new("L", (600, 400))
    ImageDraw.Draw(mask).ellipse((150, 80, 450, 320), 255)
    image = Image.composite(make_image(600, 400), Image.new("RGB", mask.size, "white"), mask)
    assert detect_content_box(validate_image(image)).tolist() == [0, 0, 600, 400]


@pytest.fixture(scope="module")
def model():
    return zoo.build("uhd-fast", DETAIL_OVERRIDES).eval().requires_grad_(False)


def encode_nodes(model, image):
    encoder = model.encoder
    return encoder.collate([encoder(encoder.sample(validate_image(image)))], model.device)


def test_summary_holds_mean_and_std_of_each_map_then_pooled_output(model):
    scene = model.encoder.sample(validate_image(make_image(300, 200))).pixels[2:]
    stage, pooled, _ = model.encoder.branches[2].backbone(scene / 255)
    statistics = [stage.mean((2, 3)), stage.std((2, 3), correction=0), pooled.flatten(1)]
    actual = encode_nodes(model, make_image(300, 200)).summary
    torch.testing.assert_close(actual, torch.cat(statistics, 1), atol=1e-3, rtol=0)
    segments = model.encoder.layout.summary_segments
    assert [segment.statistic for segment in segments] == ["mean", "std", "pooled"]
    assert sum(model.head.readout.line.feature_weights) == pytest.approx(1)


def test_edges_connect_windows_only_to_nearby_scene_cells(model):
    nodes = encode_nodes(model, make_image(900, 600))
    _, graph = model.head.connect(nodes)
    source, target, _ = graph.edges
    is_self_loop = source == target
    source = source[~is_self_loop]
    target = target[~is_self_loop]
    view = nodes.view[0]
    positions = nodes.positions[0]
    assert (view[source] != view[target]).all()
    assert len(target.unique()) == len(view)
    assert (positions[source] - positions[target]).abs().max() < 1.2 / 3


@pytest.mark.parametrize("measure", MEASURE_NAMES)
def test_score_decreases_strictly_with_distortion_strength(model, measure):
    nodes = encode_nodes(model, make_image(600, 400))
    scores = []
    for _ in range(6):
        scores.append(model.head(nodes).score.item())
        nodes.features[0, nodes.view[0] == 0, MEASURE_NAMES.index(measure)] += 0.5
    points = sum(cost.points for cost in COSTS.values() if cost.measure == measure)
    assert scores == sorted(set(scores), reverse=True)
    # The last strength exceeds the thresholds by more than one unit.
    assert POINTS_PER_STD * (scores[0] - scores[-1]) > points


@pytest.mark.parametrize("window_index", [0, 4, 14])
def test_salient_window_is_treated_as_subject_at_any_position(model, window_index):
    blur_channel = MEASURE_NAMES.index("blur")
    error_channel = len(MEASURE_NAMES) + blur_channel

    def compute_points(subject_blur, background_blur):
        nodes = encode_nodes(model, make_image(600, 400))
        nodes.features[0, :WINDOW_COUNT, blur_channel] = background_blur
        nodes.features[0, :WINDOW_COUNT, error_channel] = math.log(0.1)
        nodes.features[0, window_index, blur_channel] = subject_blur
        return POINTS_PER_STD * model.head(nodes).score.item()

    assert compute_points(2.8, 0.5) + 1 < compute_points(0.5, 2.8) < compute_points(0.5, 0.5)


def test_readout_reports_image_size_excluding_border(model):
    image = add_border(make_image(600, 400), (1000, 1000), (255, 255, 255))
    extras = model.head(encode_nodes(model, image)).extras
    assert set(extras) == set(model.head.readout.provides)
    assert [extras["width"].item(), extras["height"].item()] == pytest.approx([600, 400], abs=8)


def test_scores_are_batch_independent_and_differentiable(model):
    images = [
        validate_image(make_image(*size)).div(255).requires_grad_()
        for size in ((300, 200), (50, 90))
    ]
    batch_scores = model(images)
    single_scores = torch.cat([model([image]) for image in images])
    torch.testing.assert_close(batch_scores, single_scores, atol=1e-3, rtol=0)
    batch_scores.sum().backward()
    for image in images:
        assert 0 < image.grad.norm() < math.inf
    assert math.isfinite(model([torch.zeros(3, 1, 1)]).item())


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model.readout", "mean", "reads no summary"),
        ("model.nodes.cells", 2, "requires one node per cell"),
        ("model.backbone.2.summary", False, "one with summary=true"),
    ],
)
def test_incompatible_components_are_rejected(key, value, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.build("uhd-fast", DETAIL_OVERRIDES | {key: value})


def test_small_and_dark_images_lose_points(model):
    def compute_points(width, highlight):
        nodes = encode_nodes(model, make_image(600, 400))
        nodes.features[..., model.encoder.layout.find_part("levels").offset + 3] = highlight
        # The readout infers the size from the window size, so this changes nothing else.
        with mock.patch.object(model.head.readout, "window_size", 64 * width / 600):
            return POINTS_PER_STD * model.head(nodes).score.item()

    baseline = compute_points(600, 0.9)
    assert baseline - compute_points(135, 0.9) == pytest.approx(36 * math.log(180 / 90), abs=0.1)
    assert baseline - compute_points(600, 0.15) == pytest.approx(20 * math.log(3), abs=0.1)


def test_blank_image_scores_at_most_lowest_label(model):
    prediction = model.head(encode_nodes(model, Image.new("RGB", (600, 400), "gray")))
    assert prediction.extras["blank"].item() == 1
    assert prediction.score.item() <= model.head.readout.floor.item() + 1e-5
