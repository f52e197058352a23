# MobileNetV3 on evenly spaced native patches and downscaled views, and DINOv2 on the smallest view.
#
#     zoo data synth PHOTOS --rounds 2 --out ranked
#     zoo train uhd-fast-v1 data.sources.0.root=BIQ2021 data.sources.1.labels=ranked/labels.csv
#
# BIQ2021's ratings set the scale. Ranked groups of large images teach distortions at native
# resolution.
format: 2
model:
  sampler: {name: multi_scale, size: 224, budget: 32, short_sides: [512, 224], symmetric: true}
  backbone:
    - {name: mobilenetv3_large_100.ra_in1k, stages: all, frozen: true}
    - {name: vit_small_patch14_dinov2.lvd142m, stages: [3, 5, 7], frozen: true, views: [short_224]}
  nodes: patch_stats
  projection: {width: 256, standardize: true, dropout: 0.5, view_embedding: true}
  graph: {name: hybrid_knn, k: 3}
  layers: {name: sage, depth: 1, norm: layer}
  readout: {name: patch_weighted, hidden: 128}
  mirror: false  # The symmetric sampler already makes the score mirror-invariant.
loss: {mse: 1, rank: 1, ladder: 0.3}
train:
  epochs: 6
  batch_size: 64
  lr: 3e-4
  weight_decay: 1
  loss_ema: null
  select_after: 0.5  # Selection uses only ratings, and the ranked groups converge later.
  copies: 1
data:
  sources:
    - {name: biq2021, score_factor: 100, bounds: [0, 100]}
    - {order_only: true, share: 0.15}
