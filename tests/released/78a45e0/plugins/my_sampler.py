# my_sampler.py
import zoo
from zoo.components.samplers.base import Patches, Sampler, cut


@zoo.register("sampler", "diagonal")
class Diagonal(Sampler):
    def __init__(self, *, size: int = 64, count: int = 6):
        self.shape, self.most, self.lattice = (size, size), count, False

    def __call__(self, image, random):
        down, across = (max(0, side - self.shape[0]) for side in image.shape[1:])
        corners = [(across * n // self.most, down * n // self.most) for n in range(self.most)]
        return Patches.of(cut(image, corners, self.shape[0]))
