"""Atomic and guarded writes, name resolution, downloads, tensor files and image decoding."""
