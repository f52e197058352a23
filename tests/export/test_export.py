"""Export to ONNX, and scoring with the exported file."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import (
    ROOT,
    make_image,
    make_noise_tensor,
    make_sharp_image,
    read_doc_example,
    require_resource,
)
from PIL import Image, ImageOps

require_resource(find_spec("onnxruntime"), "the extra `export`")

# ruff: noqa: E402
import onnx.parser

import zoo
from zoo.cli import main
from zoo.components.samplers.resizing import resize, resize_with_matmul
from zoo.export import exporter
from zoo.export.onnx_graph import chain_models, convert_module
from zoo.inference.onnx_session import create_session
from zoo.io.images.loading import load_image
from zoo.models.inputs import to_image_tensor

NUMPY_SAMPLER = "import numpy\n" + read_doc_example("plugins.md", "class Diagonal").replace(
    "cut(image, corners,",
    "cut(image, numpy.linspace((0, 0), (across, down), 6).astype(int).tolist(),",
)
BRANCHING_READOUT = """
import zoo
from torch import nn
from zoo.components.structures import Prediction

@zoo.register("readout", "branching")
class Branching(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.linear = nn.Linear(width, 1)

    def forward(self, x, valid):
        score = self.linear(x)[..., 0].mean(1)
        return Prediction(score if score.sum() > 0 else score / 2, valid / valid.sum(1, True))
"""


@pytest.fixture(scope="module")
def onnx_file(detail_checkpoint, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "a.onnx"
    main(["export", str(detail_checkpoint), f"--out={path}"], standalone_mode=False)
    return path


def test_export_matches_score_and_details_at_any_size(onnx_file, detail_scorer):
    sizes = [(100, 67), (447, 900), (2000, 1300)]
    images = [make_sharp_image(seed).resize(size) for seed, size in enumerate(sizes)]
    images += [ImageOps.expand(images[1], 60, "white"), make_image(1, 1), make_image(900, 3)]
    images += [Image.new("RGB", (300, 200)), ImageOps.mirror(images[1])]
    scorer = zoo.load(onnx_file)
    for actual, expected in zip(scorer.details(images), detail_scorer.details(images), strict=True):
        assert actual["score"] == pytest.approx(expected["score"], abs=0.09)
        assert actual["details"] == pytest.approx(expected["details"], rel=0.01, abs=0.11)
        assert actual["flags"] == expected["flags"]
    assert scorer.score_range == detail_scorer.score_range
    inputs = [(value.name, value.type) for value in scorer.session.get_inputs()]
    assert inputs == [("image", "tensor(uint8)")]
    assert str(ROOT).encode() not in onnx_file.read_bytes()


def test_score_command_and_documented_example_do_not_import_torch(onnx_file, detail_scorer):
    exif = Image.Exif()
    exif[274] = 6  # Orientation: rotated by 90 degrees.
    make_sharp_image(0).crop((0, 0, 600, 300)).save("photo.jpg", exif=exif)
    code = read_doc_example("export.md", "InferenceSession")
    code = code.replace("uhd-fast.onnx", str(onnx_file))
    assert len(code.splitlines()) < 10
    command = ["-m", "zoo", "score", "photo.jpg", f"--checkpoint={onnx_file}", "--format=json"]
    for arguments in (["-c", code], [*command, "--bursts"]):
        result = subprocess.run(
            [sys.executable, "-X", "importtime", *arguments],
            capture_output=True,
            text=True,
            check=True,
        )
        assert " onnxruntime\n" in result.stderr
        assert " torch\n" not in result.stderr and " dgl\n" not in result.stderr
        output = json.loads(result.stdout)
        score = output if isinstance(output, float) else output["score"]
        assert score == pytest.approx(detail_scorer.score("photo.jpg"), abs=0.09)


def test_small_grid_exports(tiny_recipe, invoke_cli):
    overrides = {"model.sampler": {"size": 16, "columns": 2, "rows": 2}, "train.epochs": 1}
    run = zoo.train(tiny_recipe, overrides)
    invoke_cli("export", run.directory, "--out=a.onnx")
    images = [make_image(), make_image(40, 200, 1)]
    expected = zoo.load(run, device="cpu").score(images)
    assert zoo.load("a.onnx").score(images) == pytest.approx(expected, abs=0.09)


def test_chained_graphs_do_not_share_symbolic_dimensions():
    def parse_model(text):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {text}')
        return onnx.shape_inference.infer_shapes(model)

    # `n` is the input's length in the first graph, and twice that in the second.
    first = parse_model("""first (float[n] x) => (float[m] y) {
        a = Neg(x)  b = Neg(a)  y = Concat<axis = 0>(b, b)
    }""")
    second = parse_model("""second (float[n] y) => (float[n] z) {
        c = Neg(y)  d = Neg(c)  z = Neg(d)
    }""")
    session = create_session(chain_models(first, second).SerializeToString())
    (actual,) = session.run(None, {"x": np.array([1, 2], np.float32)})
    assert actual.tolist() == [-1, -2, -1, -2]


def test_export_that_fails_or_differs_in_onnxruntime_is_rejected(onnx_file, detail_checkpoint):
    image = make_sharp_image(0)
    score = zoo.load(onnx_file).score(image)
    feed = {"image": torch.from_numpy(np.array(image))}
    content = onnx_file.read_bytes()
    verify_scores = exporter.OnnxExporter(detail_checkpoint)._verify_scores
    verify_scores(content, [feed], [score])
    for expected in (score - 0.5, score + 0.5, float("nan")):
        with pytest.raises(zoo.ZooError, match="differs from the checkpoint"):
            verify_scores(content, [feed], [expected])
    with pytest.raises(zoo.ZooError, match="fails in onnxruntime"):
        verify_scores(content, [{"image": torch.zeros(1)}], [score])


@pytest.mark.parametrize("size", [(448, 448), (30, 700), (2, 3), (811, 1203)])
def test_exportable_resize_matches_torch(size):
    image = make_noise_tensor(1203, 811)
    differences = (resize_with_matmul(image, *size).int() - resize(image, *size)).abs()
    assert differences.max() <= 1 and differences.float().mean() < 1e-3


@pytest.mark.parametrize(
    ("code", "override", "message"),
    [
        (BRANCHING_READOUT, "model.readout=branching", "the readout component branching"),
        (read_doc_example("plugins.md", "TAGConv"), "model.layers=tag", "Tag runs only in DGL"),
        (NUMPY_SAMPLER, "model.sampler=diagonal", "the sampler diagonal"),
    ],
    ids=["readout", "layer", "sampler"],
)
def test_error_names_the_component_that_cannot_be_exported(
    tiny_recipe, invoke_cli, reset_plugins, code, override, message
):
    plugin = Path(f"{override.partition('=')[2]}_to_export.py")
    plugin.write_text(code)
    invoke_cli("train", tiny_recipe, override, f"--plugin={plugin}", "--out=run")
    options = [] if "sampler" in override else ["--patches"]
    assert message in invoke_cli("export", "run", "--out=a.onnx", *options, status=2).stderr
    assert not Path("a.onnx").exists()


def test_weights_are_stored_in_fp16_only_if_exact():
    layers = torch.nn.Sequential(torch.nn.Linear(400, 400), torch.nn.Linear(400, 400))
    layers[0].half().float()
    x = torch.rand(1, 400)
    content = convert_module(layers, (x,), input_names=["x"]).SerializeToString()
    assert len(content) == pytest.approx((2 + 4) * 400 * 400, rel=0.02)
    (actual,) = create_session(content).run(None, {"x": x.numpy()})
    assert actual == pytest.approx(layers(x).detach().numpy(), abs=2e-6)


def test_newer_onnx_format_is_rejected():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18]>
        graph (float[1] image) => (float[1] score) { score = Neg(image) }
    """)
    model.metadata_props.add(key="zoo", value=json.dumps({"format": 3, "span": [0, 100]}))
    Path("a.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(zoo.ZooError, match="format 3 requires a newer release"):
        zoo.load("a.onnx")


def test_foreign_onnx_file_is_rejected(invoke_cli):
    Path("a.onnx").write_text("no model")
    make_image().save("a.png")
    result = invoke_cli("score", "a.png", "--checkpoint=a.onnx", status=2)
    assert "not from zoo export" in result.stderr


def test_graph_layers_export_with_a_dynamic_patch_count(tiny_recipe, invoke_cli):
    overrides = {
        "model.layers": ["gcn", "gat", "gatv2", "gin", "sage", "aga"],
        "model.sampler.budget": 12,
        "model.mirror": False,
    }
    run = zoo.train(tiny_recipe, overrides)
    invoke_cli("export", run.directory, "--out=a.onnx", "--patches")
    scorer = zoo.load(run, device="cpu", precision="fp32")
    session = create_session("a.onnx")
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["zoo"])
    assert metadata["sampler"]["budget"] == 12 and metadata["mirror"] is False
    assert (metadata["views"], metadata["patch_shape"]) == (["native"], [32, 32])
    for size, budget in (((96, 64), 12), ((200, 40), 9), ((64, 64), 2), ((64, 64), 1)):
        make_image(*size).save("a.png")
        image = to_image_tensor(load_image("a.png"))
        scorer.model.encoder.sampler.budget = budget
        patches = scorer.model.encoder.sample(image)
        feed = {"native_patches": patches.pixels.numpy(), "native_boxes": patches.boxes.numpy()}
        (actual,) = session.run(None, feed)
        assert actual.item() == pytest.approx(scorer(image).item(), abs=0.09)
    assert "takes patches" in invoke_cli("score", "a.png", "--checkpoint=a.onnx", status=2).stderr
