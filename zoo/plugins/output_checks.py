"""Check the output of a plugin against the contract of its slot.

Every `check_*_output` function takes the component, its output, and the arguments of the call.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from zoo.components.samplers import Patches
from zoo.components.structures import Nodes, Prediction


class ContractViolation(Exception):
    """An invalid output. The message is a predicate, whose subject is the plugin's method."""


def check_sampler_output(sampler: Any, patches: Any, image: Tensor, rng: object = None) -> None:
    """Check the type, count, shape and value range of a sampler's patches and boxes."""
    if not isinstance(patches, Patches):
        raise ContractViolation(
            f"returned {_describe_value(patches)}; it must return Patches.of((pixels, boxes))"
        )
    pixels = patches.pixels
    patch_count = sum(patches.counts)
    _check_shape(pixels, "pixels", "patches, 3, *self.shape", (patch_count, 3, *sampler.shape))
    if not 0 < patch_count <= sampler.most:
        raise ContractViolation(f"returned {patch_count} patches, and self.most is {sampler.most}")
    if len(patches.counts) != len(sampler.views):
        raise ContractViolation(
            f"returned {len(patches.counts)} views, and self.views names {len(sampler.views)}"
        )
    # The limit is 2 rather than 1, because interpolation overshoots slightly.
    if pixels.dtype != torch.uint8 and (not pixels.is_floating_point() or pixels.max() > 2):
        raise ContractViolation(
            f"returned {pixels.dtype} pixels that are neither uint8 nor in 0..1"
        )
    if sampler.cell_grid:
        _check_shape(patches.boxes, "boxes", "patches, cells, 4", (patch_count, None, 4))
    else:
        _check_shape(patches.boxes, "boxes", "patches, 4", (patch_count, 4))
    max_coordinate = float(patches.boxes.max())
    if max_coordinate > max(2, max(sampler.shape) / min(image.shape[1:])):
        raise ContractViolation(
            f"returned boxes up to {max_coordinate:g}; they must be fractions of the image"
        )


def check_backbone_output(backbone: Any, maps: Any, pixels: Tensor) -> None:
    """Check that a backbone returned one feature map per entry of `channels`."""
    map_count = len(backbone.channels)
    is_sequence = isinstance(maps, list | tuple)
    if not is_sequence or len(maps) != map_count:
        actual = f"{len(maps)} maps" if is_sequence else _describe_value(maps)
        raise ContractViolation(
            f"returned {actual}; it must return a list of {map_count}, "
            "one per entry of self.channels"
        )
    for index, (feature_map, channels) in enumerate(zip(maps, backbone.channels, strict=True)):
        axes = f"patches, self.channels[{index}], height, width"
        _check_shape(feature_map, f"map {index}", axes, (len(pixels), channels, None, None))


def check_nodes_output(builder: Any, nodes: Any, maps: Sequence[Tensor]) -> None:
    """Check that a node builder returned float32 [patches, cells, width]."""
    cell_count = builder.grid[0] * builder.grid[1]
    width = builder.width([feature_map.shape[1] for feature_map in maps])
    expected_shape = (len(maps[0]), cell_count, width)
    hint = "self.grid sets the cells, and self.width(channels) the width."
    _check_shape(nodes, "the nodes", "patches, cells, width", expected_shape, hint)
    _check_float32(nodes, "the nodes")


def check_graph_output(builder: Any, output: Any, x: Tensor, nodes: Nodes, pairs: Tensor) -> None:
    """Check that a graph builder returned boolean edges and non-negative, finite weights."""
    if not isinstance(output, list | tuple) or len(output) != 2:
        raise ContractViolation(
            f"returned {_describe_value(output)}; it must return edges and weights"
        )
    for value, label in zip(output, ("the edges", "the weights"), strict=True):
        # One matrix may apply to every graph, and one number to every edge.
        if not _is_broadcastable(value, pairs.shape):
            _check_shape(value, label, "graphs, nodes, nodes", pairs.shape)
    edges, weights = map(torch.as_tensor, output)
    if edges.dtype != torch.bool:
        raise ContractViolation(f"returned edges in {edges.dtype}; they must be bool")
    if weights.dtype == torch.float64:
        raise ContractViolation("returned weights in torch.float64; they must be float32")
    edge_weights = weights.to(x.device).where(edges & pairs, 0)
    if (edge_weights < 0).any():
        raise ContractViolation("returned a negative weight, which cannot be normalized")
    check_finite([edge_weights], [x])


def check_layer_output(layer: Any, output: Any, graph: object, x: Tensor) -> None:
    """Check that a layer returned float32 [nodes, width]."""
    hint = "A layer that changes the width sets self.width."
    _check_shape(output, "its output", "nodes, width", (len(x), layer.width or x.shape[1]), hint)
    _check_float32(output, "its output")


def check_readout_output(readout: Any, prediction: Any, x: Tensor, nodes: Nodes) -> None:
    """Check a readout's scores, node weights and declared extras."""
    if not isinstance(prediction, Prediction):
        raise ContractViolation(
            f"returned {_describe_value(prediction)}; it must return Prediction(score, weights)"
        )
    _check_shape(prediction.score, "the score", "graphs", x.shape[:1])
    _check_float32(prediction.score, "the score")
    _check_shape(prediction.weights, "the weights", "graphs, nodes", x.shape[:2])
    if missing_extras := sorted(set(readout.provides) - set(prediction.extras)):
        raise ContractViolation(
            f"returned no {', '.join(missing_extras)} in its extras, which self.provides declares"
        )


def check_loss_output(term: Any, loss: Any, prediction: Prediction, targets: object) -> None:
    """Check that a loss term returned a differentiable scalar."""
    _check_shape(loss, "the loss", "", (), "Take the mean over the batch.")
    # A term that has nothing to compare in this batch returns a constant zero.
    if prediction.score.requires_grad and not loss.requires_grad and loss != 0:
        raise ContractViolation(
            "returned a loss without a gradient; use torch operations, "
            "with no detach, item or numpy"
        )


def check_finite(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    """Check that `outputs` are finite, unless an earlier stage made `inputs` non-finite."""
    if _is_finite(outputs) or not _is_finite(inputs):
        return
    magnitudes = [float(tensor.detach().abs().max()) for tensor in inputs if tensor.numel()]
    context = f" from finite input of up to {max(magnitudes):.3g}" if magnitudes else ""
    raise ContractViolation(f"returned NaN or infinity{context}")


def _is_finite(tensors: Sequence[Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors)


def _describe_value(value: object) -> str:
    if value is None:
        return "None"
    if isinstance(value, Tensor):
        return f"a tensor of shape {list(value.shape)}"
    type_name = type(value).__name__
    return f"{'an' if type_name[0] in 'aeiou' else 'a'} {type_name}"


def _check_shape(
    value: Any, label: str, axes: str, expected_shape: Sequence[int | None], hint: str = ""
) -> None:
    """Check that `value` is a tensor of `expected_shape`, in which None matches any size."""
    if isinstance(value, Tensor) and value.ndim == len(expected_shape):
        sizes = zip(expected_shape, value.shape, strict=True)
        if all(expected in (None, actual) for expected, actual in sizes):
            return
    requirement = f"it must be a tensor [{axes}]"
    if expected_shape:
        size_list = ", ".join("any" if size is None else str(size) for size in expected_shape)
        requirement += f", here [{size_list}]"
    raise ContractViolation(f"returned {_describe_value(value)} as {label}; {requirement}. {hint}")


def _check_float32(tensor: Tensor, label: str) -> None:
    if tensor.dtype != torch.float32:
        raise ContractViolation(f"returned {label} in {tensor.dtype}; it must be float32")


def _is_broadcastable(value: object, target_shape: Sequence[int]) -> bool:
    if not isinstance(value, Tensor):
        return isinstance(value, int | float)
    sizes = zip(reversed(value.shape), reversed(target_shape), strict=False)
    return value.ndim <= len(target_shape) and all(size in (1, target) for size, target in sizes)
