# DBCNN: the outer product of the feature maps of VGG-16 and of a small distortion network.
#
#     zoo pretrain dbcnn photos=PHOTOS --out scnn
#     zoo train dbcnn data.root=CLIVE model.backbone.1.weights=scnn/weights.safetensors --out head
#     zoo train dbcnn data.root=CLIVE init=head model.backbone.frozen=false train.lr=1e-5
#
# Without `weights`, the small network is untrained, and the result is not DBCNN. The second command
# is the source's first phase, which trains the head. The third command is its second phase.
# Differences from the source: both phases use Adam, and up to twelve 512 px tiles replace the
# random crop and the whole image.
format: 2
model:
  sampler: {name: tiles, size: 512, budget: 12}
  backbone:
    - {name: vgg16.tv_in1k, stages: [4], frozen: true}
    - {name: scnn, frozen: true}
  nodes: maps
  projection: {width: null}
  readout: bilinear
  mirror: false
loss: mse
train: {epochs: 50, batch_size: 8, lr: 1e-2, weight_decay: 5e-4, loss_ema: null}
data: {name: clive}
