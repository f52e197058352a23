"""The checkpoint file format, and the catalog of released checkpoints."""
