# A copy of uhd-fast.
#
#     zoo train copy.yaml data.labels=scores.csv

format: 1
seed: 0
init: null
model:
  sampler:
    name: multi_scale
    size: 224
    budget: 32
    short_sides:
    - 512
    - 224
    symmetric: true
    jitter: true
  backbone:
  - name: mobilenetv3_large_100.ra_in1k
    frozen: true
    views: null
    low_rank: null
    stages: all
    pretrained: true
    weights: null
  - name: vit_small_patch14_dinov2.lvd142m
    frozen: true
    views:
    - short_224
    low_rank: null
    stages:
    - 3
    - 5
    - 7
    pretrained: true
    weights: null
  nodes:
    name: patch_stats
  projection:
    width: 256
    standardize: true
    dropout: 0.5
    view_embedding: true
  graph:
    name: hybrid_knn
    k: 3
    spatial_weight: 0.7
    temperature: 0.35
    affinity: shifted
    normalization: row
  layers:
  - name: sage
    depth: 1
    block: mixed
    mix: 0.55
    norm: layer
    dropout: 0.15
  readout:
    name: patch_weighted
    hidden: 128
    dropout: 0.15
  mirror: false
  reference_size: null
loss:
  mse:
    weight: 1.0
  rank:
    weight: 1.0
  ladder:
    weight: 0.3
    margin: 0.5
    ties: 1.0
train:
  epochs: 6
  batch_size: 64
  optimizer: adamw
  lr: 0.0003
  backbone_lr: null
  weight_decay: 1.0
  schedule: cosine
  warmup: 0.05
  clip: 5.0
  weight_ema: 0.999
  loss_ema: null
  select_after: 0.5
  copies: 1
  replay_fraction: 1.0
  devices: 1
data:
  order_only: false
  score_factor: 1.0
  share: 1.0
  encoding: utf-8
  sources:
  - name: biq2021
    labels: null
    root: null
    higher_is_better: null
    order_only: false
    score_factor: 100.0
    bounds:
    - 0.0
    - 100.0
    share: 1.0
    file_column: null
    score_column: null
    split_column: null
    group_column: null
    sheet: null
    decimal: null
    encoding: utf-8
  - name: null
    labels: null
    root: null
    higher_is_better: null
    order_only: true
    score_factor: 1.0
    bounds: null
    share: 0.15
    file_column: null
    score_column: null
    split_column: null
    group_column: null
    sheet: null
    decimal: null
    encoding: utf-8
  split_seed: 0
  validation_fraction: 0.1
  test_fraction: 0.2
