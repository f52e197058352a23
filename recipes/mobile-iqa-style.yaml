# An approximation of MobileNet-IQA: the image at 1907x1231, and five MobileNetV3 stages at 22x22.
#
#     zoo train mobile-iqa-style data.root=UHD-IQA
#
# Differences from the source: channel attention and a gated readout replace the multi-view
# attention, and there is no teacher.
format: 2
model:
  sampler: {name: resize, size: 1231, width: 1907}
  backbone: {name: mobilenetv3_large_100.ra_in1k, stages: all}
  nodes: {name: cells, cells: 22, deviation: false}
  projection: {width: 256, standardize: true}
  layers: transposed_attention
  readout: gated_attention
  mirror: false
loss: mse
train: {epochs: 30, batch_size: 8, lr: 1e-4, backbone_lr: 1e-5}
data: {name: uhd-iqa}
