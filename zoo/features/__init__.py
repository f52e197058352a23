"""Runs the encoder at scale: patch loading, batching, the gradient cache and the feature cache."""
