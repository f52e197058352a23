"""The network: encoder, head, LoRA and inference optimization. No threads and no file access."""
