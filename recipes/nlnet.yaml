# NLNet: attention between similar superpixels of 112 px crops, combined with VGG-16 statistics.
#
#     zoo train nlnet data.root=CLIVE
#
# Differences from the source: scoring uses 16 fixed crops instead of all; attention sums the
# neighbors' features, which the released layer does not do; superpixels need not be connected;
# VGG's stages are taken before their pooling; the schedule is cosine; and there is no
# distortion-type head, since authentic images have no such label.
format: 2
model:
  sampler: {name: crops, size: 112, count: 16}
  backbone:
    - {name: pixels, frozen: true}
    - {name: vgg16.tv_in1k, stages: [0, 1, 2, 3, 4], summary: true}
  nodes: {name: superpixels, cells: 10, pixels: 60}
  projection: {width: null}
  graph: {name: threshold, threshold: 0.7}
  layers: {name: non_local, steps: 3, heads: 4, dropout: 0.35}
  readout: {name: joined_statistics, hidden: 512}
  mirror: false
loss: {huber: 100, differences: 1}
train: {epochs: 100, batch_size: 4, optimizer: adam, lr: 1e-4, weight_decay: 5e-4, loss_ema: null}
data: {name: clive}
