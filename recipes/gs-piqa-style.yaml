# An approximation of GS-PIQA: a 384 px mosaic of native fragments, and every stage of Swin-B.
#
#     zoo train gs-piqa-style data.root=UHD-IQA
#
# Differences from the source: each stage's mean and standard deviation replace the pyramid
# perception module, and the loss and schedule differ.
format: 2
model:
  sampler: {name: fragments, cells: 12, fragment: 32}
  backbone: {name: swin_base_patch4_window12_384.ms_in22k_ft_in1k, stages: all}
  nodes: patch_stats
  projection: {width: 512, standardize: true}
  mirror: false
loss: {correlation: 0.8, rank: 0.2}
train: {epochs: 30, lr: 1e-4, backbone_lr: 1e-5}
data: {name: uhd-iqa}
