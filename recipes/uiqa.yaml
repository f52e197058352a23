# UIQA: a resized view, a fragment mosaic and a native center crop, with one Swin-T for each.
#
#     zoo train uiqa data.root=UHD-IQA
#
# Differences from the source: it starts from ImageNet weights, with no further pre-training; the
# resized view is not cropped, so its aspect ratio changes; and the optimizer settings differ.
format: 2
model:
  sampler: {name: fragments, cells: 15, fragment: 32, context: true}
  backbone:
    - {name: swin_tiny_patch4_window7_224.ms_in1k, views: [resized]}
    - {name: swin_tiny_patch4_window7_224.ms_in1k, views: [mosaic]}
    - {name: swin_tiny_patch4_window7_224.ms_in1k, views: [centre]}
  projection: {width: null}
  readout: {name: concat, hidden: 128}
  mirror: false
loss: {fidelity: 1, mse: 0.1}
train: {epochs: 30, batch_size: 12, lr: 1e-5, loss_ema: null}
data: {name: uhd-iqa}
