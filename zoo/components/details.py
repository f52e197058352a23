"""The schema of the columns that `Readout.compute_details` returns.

Results files and ONNX exports store these names. This module must not import torch.
"""

# Boolean columns, in output order.
FLAGS = (
    "blurred",
    "shaken",
    "noisy",
    "compressed",
    "upscaled",
    "underexposed",
    "overexposed",
    "blank",
    "tiny",
)

# Numeric columns, in output order, and the number of decimals that each is rounded to.
DETAIL_DECIMALS = {
    "blur_px": 2,
    "subject_blur_px": 2,
    "shake_px": 1,
    "noise_levels": 1,
    "jpeg_quality": 0,
    "upscaling_factor": 1,
    "width_px": 0,
    "height_px": 0,
    "detail_width_px": 0,
    "brightness_percent": 1,
    "brightest_percent": 1,
    "white_percent": 1,
    "clipped_percent": 1,
}

# The length of the `signature` column, which groups the frames of a burst.
SIGNATURE_BITS = 512
