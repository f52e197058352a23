"""The only import of onnxruntime, with its telemetry disabled. It does not import torch."""

import os

from zoo.errors import ZooError, format_missing_extra

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
try:
    import onnxruntime
except ImportError as error:
    raise ZooError(format_missing_extra("ONNX", "export")) from error
onnxruntime.disable_telemetry_events()

_LOG_FATAL_ONLY = 4


def create_session(model: bytes | str) -> onnxruntime.InferenceSession:
    """Open an ONNX model, given as its content or its path, on the CPU."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_FATAL_ONLY
    # Start-up time matters most: these two steps take as long as they save on ten images or more.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
