"""Exports a checkpoint to ONNX."""
