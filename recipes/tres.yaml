# TReS: a transformer over a ResNet-50's stages, with ranking and mirror-consistency losses.
#
#     zoo train tres data.root=CLIVE
#
# Differences from the source: scoring uses 25 fixed crops and their mirror images; the L1 and
# triplet losses apply to the mean score of each pair; the last stages are compared by their spatial
# means; dropout follows the pooling; the schedule is cosine; and training takes one crop per image
# per epoch, for 50 times the epochs.
format: 2
model:
  sampler: {name: mirrored_crops, size: 224, count: 25}
  backbone: {name: resnet50.tv_in1k, stages: [1, 2, 3, 4]}
  nodes: l2_pooled
  projection: {width: null, dropout: 0.1}
  layers: {name: transformer, depth: 2, heads: 16, hidden: 64, dropout: 0.5}
  readout: skip
  mirror: false
loss: {l1: 2, triplet: 0.1, mirror: 1}
train: {epochs: 150, batch_size: 53, optimizer: adam, lr: 2e-5, weight_decay: 5e-4, loss_ema: null}
data: {name: clive}
