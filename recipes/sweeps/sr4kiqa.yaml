# On rated 4K images: native sampling against resizing, and graphs and layers against an MLP.
#
#     zoo compare sr4kiqa data.root=SR4KIQA --out runs/sr4kiqa
#
# The paper's 18x12 grid of native patches, k and loss, in folds by scene. It is sized for two CPU
# cores: a frozen MobileNetV3 with all its stages, a graph stage of width 64, and no mirror pass.
# `resize` differs from `mlp` only in the sampler.
format: 1
recipes:
  - extends: uhd-gcn
    model:
      backbone: {name: mobilenetv3_large_100.ra_in1k, stages: all, frozen: true}
      projection: {width: 64, standardize: true}
      graph: {affinity: shifted}
      readout: {hidden: 64}
      mirror: false
    train: {epochs: 6, lr: 1e-3, copies: 1}
    data: {name: sr4kiqa}
folds: 5
variants:
  mlp: {model.layers: mlp}
  resize: {model.layers: mlp, model.sampler: {name: resize, size: 512}}
  gcn: {model.layers: gcn}
  gat: {model.layers: gat}
  gin: {model.layers: gin}
  gcn literal: {model.graph.affinity: literal}
  gcn spatial_knn: {model.graph: spatial_knn}
  gcn feature_knn: {model.graph: feature_knn}
