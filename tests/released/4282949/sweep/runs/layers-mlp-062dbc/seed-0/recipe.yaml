format: 1
seed: 0
init: null
model:
  sampler:
    name: grid
    size: 16
    columns: 2
    rows: 2
    budget: null
    jitter: false
  backbone:
  - name: test_resnet
    frozen: true
    views: null
    low_rank: null
    stages:
    - 0
    pretrained: false
    weights: null
  nodes:
    name: patch_stats
  projection:
    width: 8
    standardize: true
    dropout: 0.0
    view_embedding: false
  graph:
    name: hybrid_knn
    k: 2
    spatial_weight: 0.7
    temperature: 0.35
    affinity: shifted
    normalization: row
  layers:
  - name: mlp
    depth: 2
    block: mixed
    mix: 0.55
    norm: layer
    dropout: 0.15
  readout:
    name: gated_attention
    hidden: 8
    dropout: 0.15
  mirror: true
  reference_size: null
loss:
  mse:
    weight: 1.0
train:
  epochs: 4
  batch_size: 12
  optimizer: adamw
  lr: 0.003
  backbone_lr: null
  weight_decay: 6.0e-05
  schedule: cosine
  warmup: 0.05
  clip: 5.0
  weight_ema: 0.999
  loss_ema: 0.99
  select_after: 0.0
  copies: 2
  replay_fraction: 1.0
  devices: 1
data:
  name: null
  labels: ../../../../data/labels.csv
  root: null
  higher_is_better: null
  order_only: false
  score_factor: 1.0
  bounds: null
  share: 1.0
  file_column: null
  score_column: null
  split_column: null
  group_column: null
  sheet: null
  decimal: null
  encoding: utf-8
  sources: null
  split_seed: 0
  validation_fraction: 0.1
  test_fraction: 0.2
