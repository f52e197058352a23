# my_readout.py
import zoo
from torch import nn
from zoo.components.structures import Prediction


@zoo.register("readout", "soft_worst")
class SoftWorst(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.linear = nn.Linear(width, 1)

    def forward(self, x, valid):
        local = self.linear(x)[..., 0]
        weights = (-local).masked_fill(~valid, -1e9).softmax(1)
        return Prediction((weights * local).sum(1), weights)
