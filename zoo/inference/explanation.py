"""Explains a score: the image's local quality, the readout's attention, and the graph."""

import os
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from zoo.components.samplers import shrink
from zoo.errors import ImageError, ZooError
from zoo.inference.base_scorer import ImageInput, ScoreRange
from zoo.inference.details import format_details, format_flags
from zoo.inference.engine import InferenceEngine, evaluation_mode, load_image_tensor
from zoo.models.network import ModelOutput, QualityModel

_TARGET_NODE_COUNT = 128  # Jittered passes are added until the map has about this many nodes.
_MAX_JITTERED_PASSES = 8
_MAP_LONG_SIDE = 96
_PREVIEW_SHORT_SIDE = 720


@dataclass(frozen=True)
class Explanation:
    """The result of `Scorer.explain`. `zoo.draw` plots it.

    Attributes:
        file_name: The name of the image's file, or "" if it has none.
        score: The image's score.
        score_range: The worst and best score of the checkpoint.
        findings: Lines of text with its flags and details, if the model computes them.
        image: A reduced copy, uint8 [height, width, 3].
        quality: The local quality over the image, on the score's scale, [rows, columns].
        positions: The center of each node as fractions of the width and height, [nodes, 2].
        views: The name of each node's view.
        attention: The readout's weight for each node, [nodes]. The weights sum to 1.
        edges: The source node, destination node and weight of each edge, each [edges].
    """

    file_name: str
    score: float
    score_range: ScoreRange
    findings: list[str]
    image: np.ndarray
    quality: np.ndarray
    positions: np.ndarray
    views: list[str]
    attention: np.ndarray
    edges: tuple[np.ndarray, np.ndarray, np.ndarray]


@torch.no_grad()
def explain_image(
    engine: InferenceEngine, image: ImageInput, score_range: ScoreRange
) -> Explanation:
    """Implement `Scorer.explain` with the scorer's `engine` and `score_range`."""
    model = engine.model
    sampler = model.encoder.sampler
    pixels = load_image_tensor(image)
    row, encoded = engine.score_image(pixels)
    if isinstance(row, ImageError):
        raise row

    with evaluation_mode(model.head):
        output = model.predict([encoded])
        passes = [_compute_node_scores(model, output)]
        if sampler.jitter:
            pass_count = min(_MAX_JITTERED_PASSES, _TARGET_NODE_COUNT // len(passes[0][1]))
            # Even augmentation indices from 2 on are jittered, and not mirrored.
            for jittered in engine.encode_image(pixels, range(2, 2 + 2 * pass_count, 2)):
                passes.append(_compute_node_scores(model, model.predict([jittered])))
        _, graph = model.head.connect(output.nodes)
        source, destination, weight = (tensor.cpu().numpy() for tensor in graph.edges)
    positions, scores = (torch.cat(tensors).cpu() for tensors in zip(*passes, strict=True))
    scores += row["score"] - scores.mean()  # Node scores are meaningful only as differences.

    findings = []
    if "details" in row:
        findings.append(f"Defects: {format_flags(row) or 'none'}")
        findings.append(f"Measured: {format_details(row['details'])}")
    preview = shrink(pixels, _PREVIEW_SHORT_SIDE).permute(1, 2, 0).cpu()
    if preview.is_floating_point():
        preview = (255 * preview.clamp(0, 1)).byte()
    nodes = output.nodes
    node_weights = output.prediction.weights
    return Explanation(
        file_name=os.path.basename(image) if isinstance(image, str | os.PathLike) else "",
        score=row["score"],
        score_range=score_range,
        findings=findings,
        image=preview.numpy(),
        quality=_interpolate_map(positions, scores, pixels.shape[2] / pixels.shape[1]).numpy(),
        positions=nodes.flatten(nodes.positions).cpu().numpy(),
        views=[sampler.views[index] for index in nodes.flatten(nodes.view).tolist()],
        attention=nodes.flatten(node_weights).cpu().numpy() / len(node_weights),
        edges=(source, destination, weight),
    )


def _compute_node_scores(model: QualityModel, output: ModelOutput) -> tuple[Tensor, Tensor]:
    """Return the positions and calibrated scores of the nodes that form the quality map."""
    nodes = output.nodes
    readout = model.head.readout
    if output.prediction.node_scores is not None:
        scores = nodes.flatten(output.prediction.node_scores)
    else:  # Score each node as a graph of its own.
        x = model.head.propagate(nodes)[:, None]
        try:
            scores = readout(x, torch.ones_like(x[..., 0], dtype=torch.bool)).score
        except RuntimeError as error:
            raise ZooError("this model's readout cannot score a part of an image") from error
    mask = readout.select_explanation_nodes(nodes)
    if mask is None:  # Use the view with the smallest nodes.
        boxes = nodes.flatten(nodes.boxes)
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        selected = areas <= 1.01 * areas.min()
    else:
        selected = nodes.flatten(mask)
    return nodes.flatten(nodes.positions)[selected], model.calibrate(scores[selected])


def _interpolate_map(positions: Tensor, scores: Tensor, aspect_ratio: float) -> Tensor:
    """Spread the scores at [nodes, 2] positions over a [rows, columns] grid, with a Gaussian."""
    extent = torch.tensor([aspect_ratio**0.5, aspect_ratio**-0.5])  # width and height, at area 1
    columns, rows = (max(2, round(_MAP_LONG_SIDE * float(side / extent.max()))) for side in extent)
    y, x = torch.meshgrid(
        (torch.arange(rows) + 0.5) / rows, (torch.arange(columns) + 0.5) / columns, indexing="ij"
    )
    distances = torch.cdist(torch.stack([x, y], -1).view(-1, 2) * extent, positions * extent)
    bandwidth = max(0.02, 0.6 / len(scores) ** 0.5)
    return ((-0.5 * (distances / bandwidth) ** 2).softmax(1) @ scores).view(rows, columns)
