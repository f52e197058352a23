format: 1
seed: 0
photos: ../unlabeled
backbone:
  name: test_resnet
  stages:
  - 0
  size: null
  pooled: false
  subject: false
  local: false
  pretrained: false
  weights: null
objective: pair_contrast
steps: 10
batch_size: 8
optimizer: sgd
lr: 0.01
weight_decay: 0.02
warmup: 0.03
clip: 1.0
size: 32
short_side: 128
graph_size: 32
crops: 24000
validation_fraction: 0.25
