# MobileNet-IQA: the whole image at 1907x1231, and multi-view attention over five MobileNetV3 stages.
#
#     zoo train mobile-iqa data.root=UHD-IQA
#
# Differences from the source: each stage is pooled to 22x22 before its first convolution; images
# are flipped only horizontally; and there is no teacher. The number of epochs is not from the
# source.
format: 2
model:
  sampler: {name: resize, size: 1231, width: 1907}
  backbone: {name: mobilenetv3_large_100.ra_in1k, stages: all}
  nodes: {name: cells, cells: 22, deviation: false}
  projection: {width: null}
  layers: {name: multi_view, width: 256, opinions: 3}
  readout: {name: convolutional, hidden: 128}
  mirror: false
loss: mse
train: {epochs: 50, batch_size: 8, optimizer: adam, lr: 1e-5, weight_decay: 1e-5, loss_ema: null}
data: {name: uhd-iqa}
