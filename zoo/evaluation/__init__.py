"""Evaluation of checkpoints and score tables against labeled images."""
