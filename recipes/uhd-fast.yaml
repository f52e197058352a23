# The default scorer: CLIP and MobileNetV3 score the scene, and native windows measure distortions.
#
#     zoo data synth PHOTOS --subtle --out ranked
#     zoo train uhd-fast data.sources.0.root=BIQ2021 data.sources.1.labels=ranked/labels.csv
#
# BIQ2021's ratings set the scale. The ranked groups teach which changes to ignore, and where blur
# matters.
format: 2
model:
  sampler: scene_detail
  backbone:
    - {name: detail, views: [detail], frozen: true}
    - {name: levels, views: [scene], frozen: true}
    - name: clip-b32
      size: 224
      stages: [1, 3, 5, 7, 9, 11]
      pooled: true
      summary: true
      views: [scene]
      frozen: true
    - name: mobilenetv3_large_100.ra_in1k
      stages: all
      summary: true
      local: true  # The last stage locates the subject.
      views: [scene]
      frozen: true
  nodes: {name: cells, cells: 7, deviation: false}
  projection: {width: 32, standardize: true}
  graph: across_views
  layers: {name: sage, norm: layer, dropout: 0}
  readout: damage_costs
  mirror: false  # The sampler already makes the score mirror-invariant.
loss: {huber: 1, ladder: {weight: 1, margin: 0.7, ties: 0.5}}
train: {epochs: 2, batch_size: 32, lr: 3e-3, weight_decay: 0.1, loss_ema: null, select_after: 0.5, copies: 1}
data:
  sources:
    - {name: biq2021, score_factor: 100, bounds: [0, 100]}
    - {order_only: true, share: 1}
