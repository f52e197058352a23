# ARNIQA: ridge regression on a ResNet-50 trained to match distortions, on five crops at two scales.
#
#     zoo pretrain arniqa photos=PHOTOS --out encoder
#     zoo train arniqa data.root=CLIVE model.backbone.weights=encoder/weights.safetensors
#
# Without `weights`, the encoder has ImageNet weights, and the result is not ARNIQA. Differences
# from the source: leave-one-group-out validation on the training images selects the penalty,
# instead of the validation split.
extends: contrique
model:
  sampler: {size: 224, cover: five}
