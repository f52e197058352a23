# An approximation of NLNet: edges between similar regions, three attention layers, and mean_std.
#
#     zoo train nlnet-style data.root=UHD-IQA
#
# Differences from the source: the nodes are cells of a ResNet-18's feature maps instead of
# superpixels, and there is no separate local branch or distortion-type loss.
format: 2
model:
  sampler: {name: crops, size: 224, count: 20}
  backbone: {name: resnet18.a1_in1k, stages: [1, 2, 3]}
  nodes: {name: cells, cells: 7}
  projection: {width: 256, standardize: true}
  graph: {name: threshold, threshold: 0.7}
  layers: {name: gat, depth: 3, norm: layer}
  readout: mean_std
  mirror: false
loss: {huber: 1, rank: 1}
train: {epochs: 30, lr: 1e-4}
data: {name: uhd-iqa}
