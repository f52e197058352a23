# Message-passing layers, graphs and affinities, against an MLP control. Sized for two CPU cores.
#
#     zoo compare clive-graphs data.root=ChallengeDB_release --out runs/clive-graphs
#
# The paper's graph stage on 36 cells of a frozen MobileNetV3, and a much smaller AGAIQA: a frozen
# ViT-S/16, two crops, tokens pooled to 7x7, and widths of 128 and 64.
format: 1
recipes:
  - extends: uhd-gcn
    model:
      sampler: {size: 480, columns: 1, rows: 1}
      backbone: {name: mobilenetv3_large_100.ra_in1k, stages: all, frozen: true}
      nodes: {name: cells, cells: 6}
      projection: {width: 128, standardize: true}
      graph: {k: 6, affinity: shifted}
      readout: {hidden: 64}
      mirror: false
    train: {epochs: 6, lr: 5e-4, copies: 1}
    data: {name: clive}
variants:
  mlp: {model.layers: mlp}
  gcn: {model.layers: gcn}
  gat: {model.layers: gat}
  gatv2: {model.layers: gatv2}
  gin: {model.layers: gin}
  sage: {model.layers: sage}
  aga: {model.layers: aga}
  gcn spatial_knn: {model.layers: gcn, model.graph: spatial_knn}
  gcn feature_knn: {model.layers: gcn, model.graph: feature_knn}
  gcn grid: {model.layers: gcn, model.graph: grid}
  gcn literal: {model.layers: gcn, model.graph.affinity: literal}
  small AGAIQA:
    model:
      sampler: {name: crops, size: 224, count: 2}
      backbone: {name: vit_small_patch16_224.augreg_in21k_ft_in1k, stages: [6, 7, 8, 9]}
      nodes: {name: cells, cells: 7, deviation: false}
      graph: grid
      layers:
        - transposed_attention
        - &aga {name: aga, edges: per_edge, block: plain}
        - swin
        - transposed_attention
        - {name: project, width: 64}
        - *aga
      readout: {name: php, swin: true}
    loss: {mse: 1, ordinal: 0.5}
    train: {loss_ema: null}
