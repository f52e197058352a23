"""Training distortions: pixel operations, one catalog, and the pipelines that draw from it.

- `operations`, `noise`: functions from an image to an image.
- `catalog`: every distortion, with its family and its parameter in physical units.
- `graded`: five levels of each distortion, for classification and contrastive pre-training.
- `camera_pipeline`: random chains of distortions with known amounts, for regression pre-training.
- `ranked`: the distortions of the ranked groups and of the synthetic dataset.
- `patterns`: generated undistorted images.

A pipeline holds only ranges and probabilities. The order of its random draws is part of its
output: stopped runs resume from a seed, and `quickstart` regenerates its dataset from one.
"""
