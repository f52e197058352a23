"""Converts torch modules to ONNX graphs, and joins such graphs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from zoo.errors import ZooError, format_missing_extra

try:
    import onnx
    import onnxscript  # noqa: F401  (torch's exporter requires it)
except ImportError as error:
    raise ZooError(format_missing_extra("ONNX", "export")) from error

_MIN_HALF_PRECISION_VALUES = 100_000


class ConversionError(Exception):
    """torch cannot export a module. The exporter's error is the `__cause__`."""


def convert_module(
    module: torch.nn.Module, inputs: tuple[Any, ...], **options: Any
) -> onnx.ModelProto:
    """Trace a module in evaluation mode to an ONNX model.

    Args:
        module: The module to convert.
        inputs: Example arguments of its `forward`.
        **options: Passed to `torch.onnx.export`.

    Raises:
        ConversionError: If the module cannot be exported.
    """
    try:
        with _suppress_exporter_output():
            program: Any = torch.onnx.export(
                module.eval(), inputs, dynamo=True, verbose=False, **options
            )
    except torch.onnx.OnnxExporterError as error:
        first_line, _, _ = str(error.__cause__ or error).strip().partition("\n")
        raise ConversionError(first_line) from error
    model = program.model_proto
    graph = model.graph
    values = (*graph.value_info, *graph.input, *graph.output, *graph.initializer)
    for message in (graph, *graph.node, *values):
        del message.metadata_props[:]  # They hold stack traces, with the author's paths.
    _store_weights_in_half_precision(graph)
    return model


def chain_models(first: onnx.ModelProto, second: onnx.ModelProto) -> onnx.ModelProto:
    """Feed each input of `second` from the output of `first` that has the same name."""
    first = onnx.compose.add_prefix(first, "sampler/", rename_inputs=False)
    # Each export numbers its symbolic dimensions anew, and onnxruntime takes dimensions of one name
    # to be equal when it reuses buffers. `add_prefix` does not rename them.
    for value in (*first.graph.input, *first.graph.value_info, *first.graph.output):
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_param:
                dimension.dim_param = f"sampler/{dimension.dim_param}"
    return onnx.compose.merge_models(
        first,
        second,
        [(f"sampler/{value.name}", value.name) for value in second.graph.input],
        outputs=[value.name for value in second.graph.output],
    )


@contextmanager
def _suppress_exporter_output() -> Iterator[None]:
    """Hide the exporter's messages about operators and steps that are not used here."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)


def _store_weights_in_half_precision(graph: onnx.GraphProto) -> None:
    """Store large weights as fp16 where that is exact, as for CLIP, so the file loads faster."""
    for tensor in graph.initializer:
        name = tensor.name
        values = onnx.numpy_helper.to_array(tensor)
        if values.dtype != np.float32 or values.size < _MIN_HALF_PRECISION_VALUES:
            continue
        with np.errstate(over="ignore"):
            half_values = values.astype(np.float16)
        if np.array_equal(half_values, values):
            tensor.CopyFrom(onnx.numpy_helper.from_array(half_values, f"{name}/half"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
