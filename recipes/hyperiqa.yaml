# HyperIQA: a ResNet-50's last feature map generates the regressor that scores each 224 px crop.
#
#     zoo train hyperiqa data.root=CLIVE
#
# Differences from the source: scoring uses 25 fixed crops; the sigmoids are centered; a scale
# factor lets the earlier stages learn first; the generator is trained throughout a cosine schedule;
# and training takes one crop per image per epoch, for 25 times the epochs.
format: 2
model:
  sampler: {name: crops, size: 224, count: 25}
  backbone: {name: resnet50.tv_in1k, stages: [1, 2, 3, 4]}
  nodes: {name: maps, sides: [8, 4, 2, 7]}
  projection: {width: null}
  readout: hypernetwork
  mirror: false
loss: l1
train: {epochs: 400, batch_size: 96, optimizer: adam, lr: 2e-4, backbone_lr: 2e-5, weight_decay: 5e-4, loss_ema: null}
data: {name: clive}
