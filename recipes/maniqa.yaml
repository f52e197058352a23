# MANIQA: ViT-B/8 tokens of 224 px crops, transposed attention, Swin blocks and patch-weighted scores.
#
#     zoo train maniqa data.name=koniq-10k data.root=KonIQ
#
# Differences from the source: scoring uses 20 fixed crops instead of random ones; the labels are
# standardized; and the Swin block is timm's. The number of epochs is not from the source.
format: 2
model:
  sampler: {name: crops, size: 224, count: 20}
  backbone: {name: vit_base_patch8_224.augreg2_in21k_ft_in1k, stages: [6, 7, 8, 9]}
  nodes: tokens
  projection: {width: null}
  graph: none
  layers:
    - transposed_attention
    - {name: project, width: 768}
    - swin
    - transposed_attention
    - {name: project, width: 384}
    - swin
  readout: {name: patch_weighted, hidden: 384, dropout: 0.1}
  mirror: false
loss: mse
train: {epochs: 30, batch_size: 8, optimizer: adam, lr: 1e-5, weight_decay: 1e-5, loss_ema: null}
data: {name: koniq-10k}
