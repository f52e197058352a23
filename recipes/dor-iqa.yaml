# DOR-IQA: MANIQA with an ordinal branch.
#
#     zoo train dor-iqa data.name=koniq-10k data.root=KonIQ
#
# It has maniqa's differences from the source, and uses AGAIQA's 30 levels and loss weight.
extends: maniqa
model:
  layers:
    - transposed_attention
    - {name: project, width: 768}
    - swin
    - transposed_attention
    - {name: project, width: 384}
  readout: {name: php, levels: 30, swin: true}
loss: {mse: 1, ordinal: 0.5}
