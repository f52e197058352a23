# StairIQA: a ResNet-50 whose stages are fused into the last by chains of convolutions.
#
#     zoo train stairiqa data.root=CLIVE
#
# Differences from the source: the schedule is cosine; images are never upscaled; and all data sets
# share one head. Several sources share each batch, and each is standardized separately.
format: 2
model:
  reference_size: 384
  sampler: {name: five_crops, size: 320}
  backbone: {name: resnet50.tv_in1k, stages: all}
  nodes: {name: maps, sides: [160, 80, 40, 20, 10]}
  projection: {width: null}
  layers: staircase
  readout: {name: linear, hidden: 128}
  mirror: false
loss: mse
train: {epochs: 100, batch_size: 30, optimizer: adam, lr: 5e-5, weight_decay: 0, loss_ema: null}
data: {name: clive}
