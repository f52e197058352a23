# The systems of the UHD paper's Table 2, each trained on UHD-IQA's official split.
#
#     zoo compare uhd-systems data.root=UHD-IQA --out runs/table-2
#
# Four rows start from `zoo pretrain`; docs/uhd-iqa.md has those commands. Each recipe lists its
# deviations from its source. CIPLAB is omitted, because no description of it is available.
# `published` is the SRCC in the paper's table, and is not measured here.
format: 1
set: {data.name: uhd-iqa}
variants:
  UHD-GCN-BIQA: {recipe: uhd-gcn, published: 0.8019}
  HyperIQA: {recipe: hyperiqa, published: 0.553}
  CONTRIQUE:
    recipe: contrique
    model.backbone.weights: runs/contrique-encoder/weights.safetensors
    published: 0.732
  ARNIQA:
    recipe: arniqa
    model.backbone.weights: runs/arniqa-encoder/weights.safetensors
    published: 0.739
  DBCNN:
    recipe: dbcnn
    model.backbone.1.weights: runs/scnn/weights.safetensors
    published: 0.745
    note: The first phase, with frozen backbones.
  UIQA: {recipe: uiqa, published: 0.8463}
  GS-PIQA-style: {recipe: gs-piqa-style, published: 0.8297, note: An approximation.}
  EQCNet-style: {recipe: eqcnet-style, published: 0.7954, note: An approximation.}
  MobileNet-IQA: {recipe: mobile-iqa, published: 0.7883, note: No teacher.}
  AGA-IQA: {recipe: aga-iqa, published: 0.6426}
  GraphIQA:
    recipe: graphiqa
    model.backbone.weights: runs/graphiqa-backbone/weights.safetensors
    published: 0.6632
  NLNet: {recipe: nlnet, published: 0.7122}
