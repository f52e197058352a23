# An approximation of EQCNet: GhostNetV2, and QCN's comparison with 101 learned score pivots.
#
#     zoo train eqcnet-style data.root=UHD-IQA
#
# No implementable description of EQCNet was found, so this model is inferred from its abstract. It
# is smaller, and has no teacher. Differences from QCN: plain transformer layers see one image at a
# time; the nearest pivots are selected by a softmin; and L1 plus one distance loss replace its four
# losses.
format: 2
model:
  sampler: {name: resize, size: 1280, width: 1920}
  backbone: {name: ghostnetv2_160.in1k, stages: all}
  projection: {width: 256, standardize: true}
  readout: {name: pivots, pivots: 101, comparisons: 3}
  mirror: false
loss: {l1: 1, pivot_distance: 1}
train: {epochs: 30, batch_size: 16, lr: 2e-4, backbone_lr: 2e-5, loss_ema: null}
data: {name: uhd-iqa}
