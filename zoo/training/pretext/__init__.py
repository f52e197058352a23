"""The pretext objectives of `zoo pretrain`, by the value of the recipe key `objective`."""

from zoo.training.pretext.base import PretextModel
from zoo.training.pretext.classification import DistortionClassifier
from zoo.training.pretext.contrastive import ClassContrastiveModel, PairContrastiveModel
from zoo.training.pretext.strengths import StrengthRegressor
from zoo.training.pretext.triplets import GraphTripletModel

PRETEXT_MODELS: dict[str, type[PretextModel]] = {
    "strengths": StrengthRegressor,
    "classes": DistortionClassifier,
    "graph_triplets": GraphTripletModel,
    "class_contrast": ClassContrastiveModel,
    "pair_contrast": PairContrastiveModel,
}
