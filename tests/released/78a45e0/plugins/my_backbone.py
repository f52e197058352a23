# my_backbone.py
import zoo
from torch import nn


@zoo.register("backbone", "filters")
class Filters(nn.Module):
    def __init__(self, *, count: int = 32):
        super().__init__()
        self.conv, self.channels, self.stride = nn.Conv2d(3, count, 5, 2, 2), [count], 2

    def forward(self, pixels):
        return [self.conv(pixels - 0.5).abs()]
