"""The published systems: parameter counts, and each component checked against its equations."""

import itertools

import numpy as np
import pytest
import torch
from conftest import build_component, make_grid_positions, make_nodes, make_noise_tensor
from scipy import ndimage
from torch.nn import functional
from torch.testing import assert_close

import zoo
from zoo.components.nodes.superpixels import compute_slic_labels
from zoo.components.structures import Graph, Layout, Part, Prediction, Targets
from zoo.config.recipe import load_recipe
from zoo.models.complexity import count_macs, count_parameters
from zoo.training.model_setup import build_model_and_objective
from zoo.training.run import TrainingRun
from zoo.utils.hardware import Hardware

PARAMETER_COUNTS = {  # In millions, computed from the layers that the sources describe.
    "hyperiqa": "27.375",
    "dbcnn": "15.311",
    "contrique": "23.51",
    "arniqa": "23.51",
    "graphiqa": "40.98",
    "tres": "150.40",
    "deiqt": "24.044",
    "stairiqa": "30.487",
    "nlnet": "17.69",
    "mobile-iqa": "81.48",
}


@pytest.fixture(autouse=True)
def _fixed_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(("name", "expected"), PARAMETER_COUNTS.items())
def test_parameter_count_matches_source(name, expected):
    with torch.device("meta"):
        model, _ = build_model_and_objective(load_recipe(name))
    decimals = len(expected.partition(".")[2])
    assert f"{count_parameters(model) / 1e6:.{decimals}f}" == expected


def make_map_nodes(*shapes, patch_count=2):
    """Return random maps of these `(channels, side)`, their `maps` nodes, and the layout."""
    maps = [torch.rand(patch_count, channels, side, side) for channels, side in shapes]
    builder = build_component("nodes", "maps", (1, 1), sides=[side for _, side in shapes])
    parts = builder.parts([channels for channels, _ in shapes])
    return maps, builder(maps), Layout(1, True, None, parts=parts)


def make_graph(x, name="none", **options):
    nodes = make_nodes(list(x), [torch.zeros(x.shape[1], 2)] * len(x))
    return Graph(nodes, lambda: build_component("graph", name, **options)(x, nodes))


def make_valid_mask(x):
    return torch.ones(x.shape[:2], dtype=torch.bool)


def compute_attention(query, key, value, scale=None):
    return (query @ key.T * (scale or key.shape[1] ** -0.5)).softmax(1) @ value


def test_hypernetwork_applies_generated_regressor():
    early_map = torch.rand(1, 32, 14, 14)
    _, _, layout = make_map_nodes((32, 2), (8, 7))
    last_map = torch.rand(1, 8, 7, 7)
    x = build_component("nodes", "maps", (7, 7), sides=[2, 7])([early_map, last_map])
    readout = build_component("readout", "hypernetwork", x.shape[2], layout, hidden=8)
    convolution, _, linear = readout.local[0]
    pooled = functional.avg_pool2d(convolution(early_map), 7)  # The source pools last.
    local = linear((0.1 * pooled + 0.9 * pooled.mean((2, 3), keepdim=True)).flatten() / 2)
    vector = torch.cat([local, 0.1 * readout.content(last_map[0].mean((1, 2)))])
    code = 0.1 * readout.generator(last_map)
    vectors = readout.vectors(code[0].mean((1, 2)))
    *biases, output_weight, output_bias = vectors.split([112, 56, 28, 14, 14, 1])
    for matrix_generator, bias in zip(readout.matrices, biases, strict=True):
        vector = 2 * ((vector @ matrix_generator(code).reshape(-1, len(bias)) + bias) / 2).tanh()
    assert_close(readout(x, make_valid_mask(x)).score, output_weight @ vector + output_bias)


def test_bilinear_readout_pools_outer_product_over_all_tiles():
    (first, second), x, layout = make_map_nodes((5, 3), (2, 3))
    x = x.transpose(0, 1)
    readout = build_component("readout", "bilinear", 63, layout)
    root = (torch.einsum("pahw,pbhw->ab", first, second) / 18).sqrt().flatten()
    assert_close(readout(x, make_valid_mask(x)).score, readout.linear(root / root.norm()))


def test_staircase_adds_each_stage_before_next_bottleneck():
    maps, x, layout = make_map_nodes((4, 16), (8, 8), (8, 4), (12, 2), (16, 1))
    layer = build_component("layers", "staircase", x.shape[2], layout)
    stem = functional.max_pool2d(maps[0], 3, 2, 1)
    chains = layer.chains
    fused = (
        chains[0][3](chains[0][2](chains[0][1](chains[0][0](stem) + maps[1]) + maps[2]) + maps[3])
        + chains[1][2](chains[1][1](chains[1][0](maps[1]) + maps[2]) + maps[3])
        + chains[2][1](chains[2][0](maps[2]) + maps[3])
        + chains[3][0](maps[3])
    )
    assert_close(layer(make_graph(x), x[:, 0]), (fused + maps[4]).mean((2, 3)))


def test_l2_pooling_is_square_root_of_hann_weighted_energy():
    stage = torch.rand(1, 3, 4, 4)
    builder = build_component("nodes", "l2_pooled", (2, 2))
    normalized = (stage / stage.norm(dim=1))[0].numpy()
    hann = np.hanning(5)[1:-1]
    window = np.outer(hann, hann)[None] / hann.sum() ** 2
    pooled = np.sqrt(ndimage.convolve(normalized**2, window, mode="constant"))
    assert_close(builder([stage])[0, 1], torch.tensor(pooled[:, :2, 2:].mean((1, 2))))
    assert_close(builder.summarize([stage * 2, stage]), stage.mean((2, 3)))


def test_transformer_adds_position_encoding_to_queries_and_keys_only():
    layer = build_component("layers", "transformer", 4, Layout(6, True, (2, 3)), heads=1).eval()
    x = torch.randn(6, 4)
    angles = [
        (2 * np.pi * row / 2, 2 * np.pi * column / 3) for row in (1, 2) for column in (1, 2, 3)
    ]
    encoding = torch.tensor([[np.sin(a), np.cos(a), np.sin(b), np.cos(b)] for a, b in angles])
    normalized = layer.norm(x)
    positioned = normalized + encoding.float()
    query, key, value = layer.attention.in_proj_weight.chunk(3)
    attended = compute_attention(positioned @ query.T, positioned @ key.T, normalized @ value.T)
    hidden = x + layer.attention.out_proj(attended)
    assert_close(layer(make_graph(x[None]), x), hidden + layer.feed_forward(hidden))


def compute_loss(name, scores, labels, **extras):
    targets = Targets(torch.tensor(labels), ~torch.eye(len(labels), dtype=torch.bool))
    prediction = Prediction(torch.tensor(scores), None, extras)
    return build_component("loss", name)(prediction, targets).item()


def test_losses_of_published_systems_match_worked_examples():
    labels = [0.0, 1.0, 2.0, 4.0]
    scores = [0.5, 0.0, 1.5, 2.0]
    # Highest label as anchor: 0.5 - 1.5 + (2 - 0). Lowest as anchor: 0.5 - 1.5 + (4 - 1).
    assert compute_loss("triplet", scores, labels) == 1 + 2
    mirror = {
        "mirror_scores": torch.tensor([scores, labels]).T,
        "mirror_gap": torch.full((4,), 0.25),
    }
    assert compute_loss("mirror", scores, labels, **mirror) == 0.5 + 3
    assert compute_loss("differences", [0.0, 0.5], [0.0, 3.0]) == 2.5 - 0.5
    pivots = {"pivot_scores": torch.tensor([[0.0, 2]]), "pivot_distances": torch.tensor([[1.0, 2]])}
    assert compute_loss("pivot_distance", [0.0], [1.0], **pivots) == (0 + 0.5) / 2


def test_tres_pairs_each_crop_with_its_mirror_image():
    overrides = {
        "model.backbone": {"name": "resnet10t", "pretrained": False, "stages": [0, 1]},
        "model.sampler": {"size": 16, "count": 2},
    }
    model = zoo.build("tres", overrides).eval()
    asymmetric = make_noise_tensor(40, 30)
    left_half = asymmetric[:, :16, :8]
    symmetric = torch.cat([left_half, left_half.flip(-1)], 2)
    encoded = [model.encoder(model.encoder.sample(image)) for image in (asymmetric, symmetric)]
    prediction = model.predict(encoded).prediction
    assert prediction.extras["mirror_gap"][0] > 0.01
    assert prediction.extras["mirror_gap"][1] < 1e-5
    assert_close(prediction.extras["mirror_scores"].mean(1), prediction.score)


def test_query_decoder_queries_are_class_token_plus_panel():
    layout = Layout(5, True, None, parts=[Part(4), Part(4)])
    readout = build_component("readout", "query_decoder", 8, layout, heads=1, queries=3).eval()
    tokens = torch.randn(5, 4)
    class_token = torch.randn(4)
    decoder = readout.decoder
    readout.score.weight.data.normal_()

    def apply_attention(attention, queries, memory):
        query, key, value = attention.in_proj_weight.chunk(3)
        attended = compute_attention(queries @ query.T, memory @ key.T, memory @ value.T)
        return attention.out_proj(attended)

    memory = functional.layer_norm(tokens, (4,))
    x = class_token + readout.panel
    x = x + apply_attention(decoder.self_attn, decoder.norm1(x), decoder.norm1(x))
    x = x + apply_attention(decoder.multihead_attn, decoder.norm2(x), memory)
    x = x + decoder.linear2(functional.gelu(decoder.linear1(decoder.norm3(x))))
    nodes = torch.cat([tokens, class_token.expand(5, 4)], 1)[None]
    assert_close(readout(nodes, make_valid_mask(nodes)).score, readout.score(x).mean(0))


def test_distortion_graph_connects_all_pairs_in_training_and_none_in_eval():
    layer = build_component("layers", "distortion_graph", 8, hidden=64)
    x = torch.rand(4, 8)

    def compute_self_edges(nodes):
        normalized = nodes / nodes.norm(dim=1, keepdim=True)
        edges = torch.stack([a * b for a, b in itertools.product(normalized, normalized)])
        adjacency = functional.cosine_similarity(edges[:, None], edges, dim=2)
        adjacency = adjacency + torch.eye(len(edges))
        adjacency = adjacency / adjacency.sum(1).outer(adjacency.sum(1)).sqrt()
        first, second, third = [convolution.weight.T for convolution in layer.convolutions]
        edges = adjacency @ (adjacency @ (adjacency @ edges @ first).relu() @ second).relu() @ third
        return edges[:: len(nodes) + 1]

    assert_close(layer.train()(None, x)[:, 64:], compute_self_edges(x), rtol=1e-4, atol=1e-7)
    isolated = torch.cat([compute_self_edges(node[None]) for node in x])
    assert_close(layer.eval()(None, x)[:, 64:], isolated, rtol=1e-4, atol=1e-7)


def test_superpixels_follow_color_edge_between_grid_lines():
    pixels = torch.zeros(1, 3, 32, 32)
    pixels[:, 0, :, 13:] = 1
    normalized, lab = build_component("backbone", "pixels")(pixels)
    assert_close(lab[0, :, 0, -1], torch.tensor([53.24, 80.09, 67.20]), atol=0.1, rtol=0)  # Red.
    assert normalized[0, 0, 0, 13] > 0 > normalized[0, 0, 0, 12]
    labels = compute_slic_labels(lab)[0]
    assert not set(labels[:, :13].flatten().tolist()) & set(labels[:, 13:].flatten().tolist())
    index_map = torch.arange(32 * 32.0).view(1, 1, 32, 32)
    builder = build_component("nodes", "superpixels", cells=2, pixels=20)
    pixel_indices = builder([index_map, lab])[0].long()
    node_labels = labels.flatten()[pixel_indices]
    assert (node_labels == node_labels[:, :1]).all()
    assert len(node_labels[:, 0].unique()) == 4
    assert len(pixel_indices.unique()) == 4 * 20


def test_non_local_layer_attends_to_similar_nodes_with_initial_residual():
    layer = build_component(
        "layers", "non_local", 3, Layout(5, True, None), heads=1, steps=2
    ).eval()
    for parameter in layer.parameters():
        parameter.data.normal_()
    x = torch.randn(5, 3)
    is_similar = functional.cosine_similarity(x[:, None], x, dim=2) >= 0.2
    outputs = [x]
    for step in layer.steps:
        values = step.values(outputs[-1])
        rows = []
        for node in range(5):
            neighbors = is_similar[node].nonzero()[:, 0]
            logits = values[node] @ step.ends[0, :, 0] + values[neighbors] @ step.ends[0, :, 1]
            logits = functional.leaky_relu(logits, 0.2) + step.pair_bias[0, node, neighbors]
            row = functional.elu(logits.softmax(0) @ values[neighbors] + step.node_bias[node])
            rows.append(functional.elu(0.8 * row / row.std(correction=0).sqrt() + 0.2 * x[node]))
        outputs.append(torch.stack(rows))
    graph = make_graph(x[None], "threshold", threshold=0.2)
    assert_close(layer(graph, x), torch.cat(outputs, 1), atol=1e-3, rtol=1e-3)


def test_multi_view_block_attends_within_maps_then_over_positions_and_channels():
    layout = Layout(6, True, (2, 3))
    block = build_component("layers", "multi_view", 4, layout, width=8, opinions=2).eval().merge
    maps = list(torch.randn(2, 6, 8))
    block.gains.data.normal_()

    def apply_attention(attention, x, scale=None):
        return compute_attention(*attention.qkv(x).split(attention.qkv_widths, 1), scale)

    within = [
        x + block.gains[i] * apply_attention(block.own[i], x, 1.0) for i, x in enumerate(maps)
    ]
    by_position = apply_attention(block.places, torch.cat(within, 1)).chunk(2, 1)
    channel_tokens = torch.stack(within, 1).view(12, 8).T
    by_channel = apply_attention(block.channels, channel_tokens).T.reshape(6, 2, 8)
    expected = sum((2 * within[i] + by_position[i] + by_channel[:, i]) / 2 for i in range(2)) / 2
    assert_close(block([x[None] for x in maps])[0], expected)


def test_pivots_readout_interpolates_between_pivot_scores():
    readout = build_component("readout", "pivots", 4, pivots=3, heads=1)
    readout.comparisons = torch.nn.Identity()
    readout.prepare(torch.tensor([0.0, 8.0]))
    readout.pivots.data = torch.tensor([[0.0, 0, 0, 0], [20, 0, 0, 0], [20, 20, 0, 0]])
    x = torch.tensor([[[5.0, 1, 0, 0]], [[21, 10, 0, 0]], [[20, 99, 0, 0]]])
    scores = readout(2 * x, make_valid_mask(x)).score  # The readout divides by sqrt(width).
    assert_close(scores, torch.tensor([1.0, 6, 8]))


def test_mac_count_includes_transformer_layers():
    def count_model_macs(layer_count):
        readout = {"name": "pivots", "pivots": 9, "comparisons": layer_count}
        return count_macs(zoo.build("quickstart", {"model.readout": readout}), 64, 64)

    assert count_model_macs(2) - count_model_macs(1) == 10 * 8 * 64**2 + 2 * 10**2 * 64


def test_five_crops_and_two_scales_have_expected_boxes():
    image = make_noise_tensor(200, 100)
    patches = build_component("sampler", "five_crops", size=20)(image)
    corners = (patches.boxes[:, :2] * torch.tensor([200, 100])).round().tolist()
    assert corners == [[90, 40], [0, 0], [180, 0], [0, 80], [180, 80]]
    patches = build_component("sampler", "two_scales", size=50)(image)
    assert patches.counts == (8, 2)
    assert_close((patches.boxes[8:, :2] + patches.boxes[8:, 2:]) / 2, make_grid_positions(2, 1))


def test_loss_parameters_are_trained_and_resumed(tiny_recipe, tmp_path):
    overrides = {
        "model.readout": {"name": "pivots", "pivots": 3},
        "loss.pivot_distance": 1,
        "train.epochs": 1,
    }
    recipe = load_recipe(tiny_recipe, overrides)
    trained = TrainingRun.from_recipe(recipe, Hardware.select("cpu")).create_trainer()
    resumed = TrainingRun.from_recipe(recipe, Hardware.select("cpu")).create_trainer()
    trained.fit()
    trained.state.save(tmp_path / "state.safetensors")
    trained_parameter = trained.task.objective.terms["pivot_distance"].log_unit
    resumed_parameter = resumed.task.objective.terms["pivot_distance"].log_unit
    assert trained_parameter != 0
    assert resumed_parameter == 0
    resumed.state.load(tmp_path / "state.safetensors")
    assert resumed_parameter == trained_parameter


@pytest.mark.parametrize(
    ("recipe", "override", "message"),
    [
        ("stairiqa", "model.nodes.sides=[8,4]", "model.nodes: maps: .* got 2 sides for 5 stages"),
        ("stairiqa", "model.nodes.sides=[9,9,3,2,1]", "size of the previous one, or half of it"),
        ("hyperiqa", "model.projection.width=64", "use nodes maps"),
        ("dbcnn", "model.backbone=[scnn]", "requires two maps"),
        ("tres", "model.sampler=crops", "a readout that provides mirror_gap"),
        ("tres", "model.readout=mean", "model.nodes: the readout mean reads no summary"),
        ("nlnet", "model.backbone.1.summary=false", "one backbone that provides node features"),
    ],
)
def test_incompatible_components_are_rejected(recipe, override, message):
    with pytest.raises(zoo.ZooError, match=message), torch.device("meta"):
        build_model_and_objective(load_recipe(recipe, [override]))
