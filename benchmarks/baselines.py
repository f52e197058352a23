"""Baselines of the speed benchmarks: straightforward PyTorch, and pyiqa."""

import numpy as np
import timm
import torch
from PIL import Image

# Runs in pyiqa's environment, and prints seconds per image.
PYIQA_SCRIPT = """
import sys, time, pyiqa, timm
create_model = timm.create_model  # Random weights are as fast as trained ones.
timm.create_model = lambda *args, **kwargs: create_model(*args, **kwargs | {"pretrained": False})
metric = pyiqa.create_metric("hyperiqa", pretrained=False, device="cpu")
metric(sys.argv[1])
start = time.perf_counter()
for path in sys.argv[1:]:
    metric(path)
print((time.perf_counter() - start) / len(sys.argv[1:]))
"""


class BaselinePatchDataset(torch.utils.data.Dataset):
    """A grid of 256 px patches, cropped by Pillow and converted to float on the CPU."""

    def __init__(self, paths, columns=18, rows=12):
        self.paths = paths
        self.columns, self.rows = columns, rows

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = Image.open(self.paths[index]).convert("RGB")
        lefts = np.linspace(0, image.width - 256, self.columns).round()
        tops = np.linspace(0, image.height - 256, self.rows).round()
        crops = np.stack([image.crop((x, y, x + 256, y + 256)) for y in tops for x in lefts])
        pixels = torch.from_numpy(crops).permute(0, 3, 1, 2).contiguous() / 255
        return (pixels - 0.45) / 0.225


def create_baseline_loader(paths, device, *grid):
    is_cuda = device.type == "cuda"
    return torch.utils.data.DataLoader(
        BaselinePatchDataset(paths, *grid),
        batch_size=None,
        num_workers=8 if is_cuda else 0,
        pin_memory=is_cuda,
        persistent_workers=is_cuda,
    )


def create_baseline_resnet(device):
    return timm.create_model("resnet50", num_classes=0).to(device).eval()
