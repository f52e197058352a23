# my_nodes.py
import torch
import zoo
from zoo.components.nodes import NodeBuilder


@zoo.register("nodes", "patch_max")
class PatchMax(NodeBuilder):
    def __call__(self, maps):
        peaks = [stage.float().amax((2, 3)) for stage in maps]
        return torch.cat(peaks, 1)[:, None]
