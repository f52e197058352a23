# GraphIQA: a frozen ResNet-50, and a graph over the crops of each training batch.
#
#     zoo pretrain graphiqa photos=PHOTOS --out encoder
#     zoo train graphiqa data.root=CLIVE model.backbone.weights=encoder/weights.safetensors
#
# Without `weights`, the encoder has ImageNet weights, and the result is not GraphIQA. Differences
# from the source: the graph networks start untrained, at a higher learning rate; the crops are
# fixed; and scoring takes the predicted mean, without noise. As in the source, no messages pass in
# scoring.
format: 2
model:
  sampler: {name: crops, size: 224, count: 25}
  backbone: {name: resnet50.tv_in1k, frozen: true}
  projection: {width: null}
  layers: distortion_graph
  readout: gaussian
  mirror: false
loss: mse
train: {epochs: 50, batch_size: 32, optimizer: adam, lr: 1e-4, weight_decay: 0, loss_ema: null, copies: 16}
data: {name: clive}
