# my_graph.py
import torch
import zoo
from zoo.components.graphs import GraphBuilder


@zoo.register("graph", "radius")
class Radius(GraphBuilder):
    def __init__(self, *, radius: float = 0.4):
        super().__init__()
        self.radius = radius

    def connect(self, x, nodes, pairs):
        distance = torch.cdist(nodes.positions, nodes.positions)
        return distance < self.radius, (-distance / self.radius).exp()
