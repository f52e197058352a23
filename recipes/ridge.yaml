# The linear baseline: a closed-form ridge regression on a frozen backbone's stages.
#
#     zoo train ridge data.labels=scores.csv
#     zoo train ridge data.labels=scores.csv model.backbone=convnext_tiny.in12k_ft_in1k
#
# It takes no gradient steps, so `train` and `loss` do not apply. Leave-one-group-out validation on
# the training images selects the penalty.
format: 2
model:
  sampler: {name: tiles, size: 512, budget: 12}
  backbone: {name: mobilenetv3_large_100.ra_in1k, stages: all, frozen: true}
  nodes: patch_stats
  projection: {width: null}
  readout: ridge
  mirror: false
train: {copies: 1}
