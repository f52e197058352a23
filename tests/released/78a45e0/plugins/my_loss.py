# my_loss.py
import zoo


@zoo.register("loss", "pinball")
class Pinball:
    def __init__(self, *, quantile: float = 0.5):
        self.quantile = quantile

    def __call__(self, prediction, targets):
        error = targets.score - prediction.score
        return (error * (self.quantile - (error < 0).float())).mean()
