# UHD-GCN-BIQA as published: ResNet-50 on 216 native patches, a hybrid KNN graph and three GCN blocks.
#
#     zoo train uhd-gcn data.root=UHD-IQA
#
# The settings of the paper's Table 1, with the loss of its Table 4 and the literal form of Eq. 7.
# docs/methods.md lists the choices that the paper leaves open.
format: 2
model:
  sampler: {name: grid, size: 256, columns: 18, rows: 12}
  backbone: resnet50.tv_in1k
  nodes: patch_mean
  projection: {width: 512}
  graph: {name: hybrid_knn, k: 24, spatial_weight: 0.7, temperature: 0.35, affinity: literal}
  layers: {name: gcn, depth: 3, mix: 0.55, dropout: 0.15}
  readout: gated_attention
loss: {correlation: 0.8, rank: 0.2}
train: {epochs: 20, batch_size: 16, lr: 1e-4, weight_decay: 6e-5}
data: {name: uhd-iqa}
