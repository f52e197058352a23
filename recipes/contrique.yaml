# CONTRIQUE: ridge regression on a contrastively trained ResNet-50, at full and half resolution.
#
#     zoo pretrain contrique photos=PHOTOS --out encoder
#     zoo train contrique data.root=CLIVE model.backbone.weights=encoder/weights.safetensors
#
# Without `weights`, the encoder has ImageNet weights, and the result is not CONTRIQUE. Differences
# from the source: the input is normalized, and the mean of the L2-normalized features of 256 px
# tiles replaces the whole image.
format: 2
model:
  sampler: {name: two_scales, size: 256, cover: tiles}
  backbone: {name: resnet50.tv_in1k, frozen: true}
  nodes: unit_mean
  projection: {width: null}
  readout: {name: ridge, standardize: false}
  mirror: false
train: {copies: 1}
data: {name: clive}
