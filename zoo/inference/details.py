"""Formats an image's details and flags as text."""

from collections.abc import Mapping
from typing import Any


def format_details(details: Mapping[str, float]) -> str:
    """Return the main measurements of a row's `details` in one line."""
    return (
        f"blur {details['blur_px']:.1f} px (subject {details['subject_blur_px']:.1f}), "
        f"noise {details['noise_levels']:.1f} levels, "
        f"like JPEG {details['jpeg_quality']}, "
        f"detail for {details['detail_width_px']} of {details['width_px']} px, "
        f"brightness {details['brightness_percent']:.0f}%, {details['white_percent']:.0f}% white"
    )


def format_flags(row: Mapping[str, Any]) -> str:
    """List a row's `flags`, each with the measurement that raised it."""
    details = row["details"]
    evidence = {
        "blurred": f"{max(details['blur_px'], details['subject_blur_px']):.1f} px",
        "shaken": f"{details['shake_px']:.0f} px",
        "noisy": f"{details['noise_levels']:.0f} levels",
        "compressed": f"like JPEG quality {details['jpeg_quality']}",
        "upscaled": f"detail for {details['detail_width_px']} px",
        "underexposed": f"brightest {details['brightest_percent']:.0f}%",
        "overexposed": f"{details['clipped_percent']:.0f}% clipped",
        "blank": "no content",
        "tiny": f"{details['width_px']}x{details['height_px']}",
    }
    return ", ".join(f"{flag} ({evidence[flag]})" for flag in row["flags"])
