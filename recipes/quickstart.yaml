# A small graph model that trains on generated distortions. It needs no data and no download.
#
#     zoo train quickstart
#
# The labels are synthetic and the backbone is untrained, so its scores are meaningless for real
# images.
extends: uhd-gcn
model:
  sampler: {size: 64, columns: 3, rows: 3}
  backbone: {name: resnet10t, pretrained: false, frozen: true, stages: [0, 1]}
  nodes: patch_stats
  projection: {width: 64, standardize: true}
  graph: {k: 4, affinity: shifted}
  layers: {depth: 2}
  readout: {hidden: 64}
train: {epochs: 25, lr: 3e-3}
data: {name: synthetic}
