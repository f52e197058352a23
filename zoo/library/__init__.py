"""Image collections: resumable scoring, selection, burst grouping and XMP sidecars.

Reading or rechecking a finished results file imports no torch.
"""
