"""Exports a checkpoint as one ONNX graph, from a whole image to its score and details.

The sampler and the network are converted separately and then chained: the patch count depends on
the image, and most backbones convert only if that count is the size of an input.
"""

import json
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo import registry
from zoo.checkpoints.file import Checkpoint
from zoo.components.samplers import Patches, resize
from zoo.components.samplers.resizing import sides
from zoo.distortions.patterns import make_pattern
from zoo.errors import ZooError, format_exception
from zoo.export.onnx_graph import ConversionError, chain_models, convert_module
from zoo.inference.onnx_scorer import IMAGE_MODEL_FORMAT
from zoo.inference.onnx_session import create_session
from zoo.inference.output_head import Columns, OutputHead
from zoo.inference.scorer import get_score_range
from zoo.models.inputs import to_image_tensor
from zoo.models.network import QualityModel
from zoo.plugins.identity import list_model_components

SCORE_TOLERANCE = 1e-3  # as a fraction of the labels' range
_PATCH_MODEL_FORMAT = 1
_EXAMPLE_SHAPE = (1200, 1800)  # height, width
_VERIFICATION_SHAPES = ((97, 131), (900, 333), (1411, 2050))
_DYNAMIC = torch.export.Dim.DYNAMIC
# Without a bound, the exporter asserts a bound on sums of patch counts that overflows int64.
_DYNAMIC_PATCH_COUNT = _DYNAMIC(max=2**20)
_PATCHES_ADVICE = " Pass --patches to export without the sampler."


class _SamplerModule(nn.Module):
    """Maps an image to its size, then the pixels and boxes of each augmentation's views."""

    def __init__(self, model: QualityModel) -> None:
        super().__init__()
        self.sample = model.encoder.sample
        self.augmentation_indices = model.augmentation_indices

    def forward(self, image: Tensor) -> list[Tensor]:
        image = image.permute(2, 0, 1)
        outputs = [torch.stack(sides(image)[::-1])[None].float()]
        for augmentation_index in self.augmentation_indices:
            patches = self.sample(image, augmentation_index)
            counts = list(patches.counts)
            for view in zip(patches.pixels.split(counts), patches.boxes.split(counts), strict=True):
                outputs.extend(view)
        return outputs


class _NetworkModule(nn.Module):
    """Maps the outputs of `_SamplerModule` to the scorer's columns."""

    def __init__(self, model: QualityModel) -> None:
        super().__init__()
        self.output_head = OutputHead(model)

    def forward(self, inputs: list[Tensor]) -> Columns:
        encoder = self.output_head.model.encoder
        image_size, *view_tensors = inputs
        step = 2 * len(encoder.sampler.views)
        encoded = [
            encoder(_to_patches(view_tensors[start : start + step]))
            for start in range(0, len(view_tensors), step)
        ]
        return self.output_head(encoded, image_size)


class _PatchModule(nn.Module):
    """Maps the pixels and boxes of each view of one augmentation to a score."""

    def __init__(self, model: QualityModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self.model.predict([self.model.encoder(_to_patches(inputs))]).score


class OnnxExporter:
    """Converts a checkpoint to ONNX, and verifies the result against torch.

    Args:
        file: The checkpoint file.

    Raises:
        ZooError: If one of its layers runs only in DGL.
    """

    def __init__(self, file: Path) -> None:
        self.checkpoint = Checkpoint.read(file)
        self.model = self.checkpoint.load_model().requires_grad_(False)
        # DGL has no kernels for the meta device, just as it has none for an export.
        for layer, backend in self.model.head.get_backends(torch.device("meta")).items():
            if backend != "torch":
                raise ZooError(f"{layer} runs only in DGL; implement its forward_torch")
        sampler = self.model.encoder.sampler
        self._sampler_module = _SamplerModule(self.model)
        self._view_names = [
            f"{view}_{suffix}" for view in sampler.views for suffix in ("patches", "boxes")
        ]
        # A layer or readout that is sized by the node count fixes the number of patches.
        is_count_fixed = self.model.encoder.layout.is_node_count_required or sampler.cell_grid
        self._is_patch_count_dynamic = sampler.separate or not is_count_fixed

    def export_image_model(self) -> bytes:
        """Return an ONNX model whose input is a uint8 [height, width, 3] image of any size.

        Raises:
            ZooError: If a component cannot be exported, or the export's scores differ.
        """
        names = ["size"]
        for augmentation_index in self.model.augmentation_indices:
            names += [f"{name}_{augmentation_index}" for name in self._view_names]
        sampler_graph = self._convert_sampler(names)

        network = _NetworkModule(self.model)
        image_size, *view_tensors = self._sampler_module(_make_image(*_EXAMPLE_SHAPE))
        inputs = [image_size, *self._make_example_inputs(view_tensors)]
        shapes = [None, *self._get_dynamic_shapes(view_tensors)]
        network_graph = self._convert_network(network, inputs, shapes, names, list(network(inputs)))

        score_range = get_score_range(self.checkpoint)
        metadata = {"format": IMAGE_MODEL_FORMAT, "span": [score_range.worst, score_range.best]}
        content = self._serialize(chain_models(sampler_graph, network_graph), metadata)
        images = [_make_image(*shape) for shape in _VERIFICATION_SHAPES[:2]]
        self._verify_scores(
            content,
            [{"image": image} for image in images],
            [network(self._sampler_module(image))["score"].item() for image in images],
        )
        return content

    def export_patch_model(self) -> bytes:
        """Return an ONNX model whose inputs are the patches and boxes of each view.

        Raises:
            ZooError: If a component cannot be exported, or the export's scores differ.
        """
        config = self.checkpoint.recipe.model
        sampler = self.model.encoder.sampler
        module = _PatchModule(self.model)
        names = self._view_names
        view_tensors = self._sampler_module(_make_image(*_EXAMPLE_SHAPE))[1 : 1 + len(names)]
        inputs = self._make_example_inputs(view_tensors)
        shapes = self._get_dynamic_shapes(view_tensors)
        graph = self._convert_network(module, inputs, shapes, names, ["score"])
        metadata = {
            "format": _PATCH_MODEL_FORMAT,
            "views": sampler.views,
            "patch_shape": sampler.shape,
            "reference_size": config.reference_size,
            "mirror": config.mirror,
            "inputs": "For each view: uint8 sRGB patches [n, 3, height, width], and float32 boxes "
            "[n, 4], or [n, cells, 4] where the sampler has cells, as left, top, right, bottom in "
            "fractions of the image. With mirror, average the scores of the image and its mirror.",
        }
        content = self._serialize(graph, metadata)
        if self._is_patch_count_dynamic:
            view_tensors = [tensor[:7] for tensor in view_tensors]
        feed = dict(zip(names, view_tensors, strict=True))
        self._verify_scores(content, [feed], [module(view_tensors).item()])
        return content

    def _get_dynamic_shapes(self, view_tensors: Sequence[Tensor]) -> list[Any]:
        if not self._is_patch_count_dynamic:
            return [None for _ in view_tensors]
        return [{0: _DYNAMIC_PATCH_COUNT} for _ in view_tensors]

    def _make_example_inputs(self, view_tensors: Sequence[Tensor]) -> list[Tensor]:
        """Give each view a different patch count of at least 2, if the counts are dynamic.

        The exporter unifies dimensions of equal size, and treats sizes 0 and 1 as constants.
        """
        if not self._is_patch_count_dynamic:
            return [tensor.contiguous() for tensor in view_tensors]
        pixels = torch.cat(list(view_tensors[::2]))
        boxes = torch.cat(list(view_tensors[1::2]))
        inputs = []
        for index in range(len(view_tensors) // 2):
            rows = torch.arange(2 + index) % len(boxes)
            inputs += [pixels[rows].contiguous(), boxes[rows].contiguous()]
        return inputs

    def _convert_sampler(self, output_names: list[str]) -> Any:
        """Convert the sampler, and verify it: one that computes in Python fits only one size."""
        component = f"the sampler {self.checkpoint.recipe.model.sampler['name']}"
        try:
            graph = convert_module(
                self._sampler_module,
                (_make_image(*_EXAMPLE_SHAPE),),
                dynamic_shapes=({0: _DYNAMIC, 1: _DYNAMIC},),
                input_names=["image"],
                output_names=output_names,
            )
        except ConversionError as error:
            raise _make_export_error(component, error, _PATCHES_ADVICE) from error
        session = create_session(graph.SerializeToString())
        for height, width in _VERIFICATION_SHAPES:
            image = _make_image(height, width)
            reason = f"the exported graph returns different patches at {width}x{height}"
            try:
                outputs = session.run(None, {"image": image.numpy()})
            except Exception as error:  # onnxruntime's errors share no base class.
                raise _make_export_error(component, reason, _PATCHES_ADVICE) from error
            if not all(map(_is_close, outputs, self._sampler_module(image))):
                raise _make_export_error(component, reason, _PATCHES_ADVICE)
        return graph

    def _convert_network(
        self,
        module: nn.Module,
        inputs: list[Tensor],
        shapes: list[Any],
        input_names: list[str],
        output_names: list[str],
    ) -> Any:
        try:
            return convert_module(
                module,
                (inputs,),
                dynamic_shapes=(shapes,),
                input_names=input_names,
                output_names=output_names,
            )
        except ConversionError as error:
            raise _make_export_error(self._find_failing_component(error), error) from error

    def _find_failing_component(self, error: BaseException | None) -> str:
        """Name the innermost component in the tracebacks of `error` and its causes."""
        components = [
            (registry.get_component_class(slot, spec["name"]), slot, spec["name"])
            for slot, spec in list_model_components(self.checkpoint.recipe)
        ]
        description = "this model"
        while error:
            for frame, _ in traceback.walk_tb(error.__traceback__):
                for component_class, slot, name in components:
                    if isinstance(frame.f_locals.get("self"), component_class):
                        description = f"the {slot} component {name}"
                        break
            error = error.__cause__ or error.__context__
        return description

    def _serialize(self, graph: Any, metadata: dict[str, Any]) -> bytes:
        metadata = metadata | {
            "sampler": self.checkpoint.recipe.model.sampler,
            "scale": self.checkpoint.metadata.scale.model_dump(),
        }
        graph.metadata_props.add(key="zoo", value=json.dumps(metadata))
        return graph.SerializeToString()

    def _verify_scores(
        self, content: bytes, feeds: Sequence[dict[str, Tensor]], expected_scores: Sequence[float]
    ) -> None:
        """Raise `ZooError` unless onnxruntime returns the expected score for each feed."""
        try:
            session = create_session(content)
            actual_scores = [
                session.run(["score"], {name: tensor.numpy() for name, tensor in feed.items()})[0]
                for feed in feeds
            ]
        except Exception as error:  # onnxruntime's errors share no base class.
            raise ZooError(f"the export fails in onnxruntime: {format_exception(error)}") from error
        scale = self.checkpoint.metadata.scale
        for actual, expected in zip(actual_scores, expected_scores, strict=True):
            difference = abs(actual.item() - expected) / (scale.high - scale.low)
            if not difference <= SCORE_TOLERANCE:  # This also rejects NaN.
                raise ZooError(
                    f"the export differs from the checkpoint by {difference:.2%} of the scale"
                )


def _is_close(actual: np.ndarray, expected: Tensor) -> bool:
    """Allow a mean difference of 0.01, since resizing rounds a few pixels differently."""
    if actual.shape != expected.shape:
        return False
    differences = (expected.float() - torch.from_numpy(actual)).abs()
    return bool(differences.sum() <= 0.01 * differences.numel())


def _make_export_error(component: str, reason: object, advice: str = "") -> ZooError:
    return ZooError(f"{component} cannot be exported to ONNX: {str(reason).rstrip('.')}.{advice}")


def _make_image(height: int, width: int) -> Tensor:
    """Generate a uint8 [height, width, 3] test image."""
    pattern = to_image_tensor(np.array(make_pattern(256, np.random.default_rng(0))))
    return resize(pattern, height, width).permute(1, 2, 0).contiguous()


def _to_patches(view_tensors: Sequence[Tensor]) -> Patches:
    """Join alternating pixels and boxes, one pair per view."""
    return Patches.of(*zip(view_tensors[::2], view_tensors[1::2], strict=True))
