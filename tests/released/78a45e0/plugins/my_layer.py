# my_layer.py
import zoo
from torch import nn
from zoo.dgl import dglnn


@zoo.register("layers", "tag")
class Tag(nn.Module):
    def __init__(self, width: int, *, hops: int = 2):
        super().__init__()
        self.conv = dglnn.TAGConv(width, width, k=hops)

    def forward(self, graph, x):
        return self.conv(graph, x, edge_weight=graph.edata["weight"])
