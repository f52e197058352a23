"""Scorers, in torch or onnxruntime, and explanations of a score."""
