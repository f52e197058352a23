"""Image file discovery, decoding, color conversion and metadata."""
