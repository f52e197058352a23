# Every bundled system on CLIVE over five splits, each with a ridge regression on the same features.
#
#     zoo compare leaderboard data.root=ChallengeDB_release --out runs/leaderboard
#
# Sized for a CPU: every backbone is frozen, and each note lists the other reductions. `published` is
# the source's SRCC on CLIVE at full size, and is not measured here.
format: 1
splits: 5
set:
  model: {backbone.frozen: true, mirror: false}
  train: {copies: 1}
  data: {name: clive}
variants:
  ridge: {recipe: ridge}
  brisque: {recipe: brisque}
  ridge for brisque: {recipe: brisque, model.readout: ridge}
  niqe: {recipe: niqe}
  ridge for niqe: {recipe: niqe, model.readout: ridge}

  hyperiqa:
    recipe: hyperiqa
    published: 0.859
    note: One 448 px crop; a generator of width 32.
    model.sampler: &center {name: crops, size: 448, count: 1}
    model.projection.standardize: true
    model.readout.hidden: 32
    train:
      <<: &short {epochs: 4, batch_size: 16, optimizer: adamw, lr: 5e-4, weight_decay: 0.01}
      lr: 8e-4
      warmup: 0.2
  ridge for hyperiqa:
    recipe: hyperiqa
    model.sampler: *center
    <<: &ridge {model.projection: {width: null, standardize: false, dropout: 0}, model.graph: none, model.layers: [], model.readout: ridge, loss: mse}

  graphiqa:
    recipe: graphiqa
    published: 0.845
    note: ImageNet weights stand in for its pre-training. One 448 px crop; width 512.
    model.sampler: *center
    model.projection.standardize: true
    model.layers.hidden: 512
    train: {<<: *short, lr: 1e-3}
  ridge for graphiqa: {recipe: graphiqa, model.sampler: *center, <<: *ridge}

  tres:
    recipe: tres
    published: 0.846
    note: One 320 px crop and its mirror; 5x5 tokens of width 64; less dropout.
    model: &tres {sampler: {size: 320, count: 1}, nodes.cells: 5}
    model.projection: {width: 64, standardize: true, dropout: 0}
    model.layers.dropout: 0.1
    train: {<<: *short, lr: 1e-3}
  ridge for tres: {recipe: tres, model: *tres, <<: *ridge}

  stairiqa:
    recipe: stairiqa
    published: 0.899
    note: One 384 px crop; maps averaged down to 8x8 and less.
    model: &stairs {sampler: {name: crops, size: 384, count: 1}, nodes.sides: [8, 8, 4, 2, 1]}
    train: *short
  ridge for stairiqa: {recipe: stairiqa, model: *stairs, <<: *ridge}

  deiqt:
    recipe: deiqt
    published: 0.875
    note: ViT-S/16 (AugReg) stands in for DeiT III. Two crops, with tokens pooled to 7x7.
    model: &deiqt
      sampler.count: 2
      backbone: &vit vit_small_patch16_224.augreg_in21k_ft_in1k
      nodes: &pooled {name: cells, cells: 7, deviation: false}
    model.projection.standardize: true
    train: {<<: *short, epochs: 2, lr: 3e-4, warmup: 0.05}
  ridge for deiqt: {recipe: deiqt, model: *deiqt, <<: *ridge}

  mobile-iqa:
    recipe: mobile-iqa
    note: 448 px; 7x7 cells of width 32.
    model: &mobile {sampler: {size: 448, width: 448}, nodes.cells: 7}
    model.projection.standardize: true
    model.layers.width: 32
    train: &shorter {<<: *short, epochs: 3}
  mobile-iqa-style:
    recipe: mobile-iqa-style
    note: 448 px; 7x7 cells of width 128.
    model: *mobile
    model.projection.width: 128
    train: *short
  ridge for mobile-iqa: {recipe: mobile-iqa, model: *mobile, <<: *ridge}

  eqcnet-style:
    recipe: eqcnet-style
    note: MobileNetV3 stands in for GhostNetV2. 448 px; 21 pivots of width 64.
    model: &eqcnet {sampler: {size: 448, width: 448}, backbone: mobilenetv3_large_100.ra_in1k}
    model.projection.width: 64
    model.readout.pivots: 21
    train: *short
  ridge for eqcnet-style: {recipe: eqcnet-style, model: *eqcnet, <<: *ridge}

  maniqa:
    recipe: maniqa
    note: &maniqa-note ViT-S/16 stands in for ViT-B/8. Two crops; 7x7 tokens of width 64, then 32.
    model: &maniqa {sampler.count: 2, backbone: *vit, nodes: *pooled}
    model.projection: &narrow {width: 64, standardize: true}
    model.layers.1.width: 64
    model.layers.4.width: 32
    model.readout.hidden: 64
    train: &shortest {<<: *short, epochs: 2, lr: 1e-3}
  dor-iqa:
    recipe: dor-iqa
    note: *maniqa-note
    model: *maniqa
    model.projection: *narrow
    model.layers.1.width: 64
    model.layers.4.width: 32
    model.readout.hidden: 64
    train: *shortest
  aga-iqa:
    recipe: aga-iqa
    note: *maniqa-note
    model: *maniqa
    model.projection: *narrow
    model.layers.1.width: 64
    model.layers.5.width: 32
    model.readout.hidden: 64
    train: *shortest
  ridge for maniqa: {recipe: maniqa, model: *maniqa, <<: *ridge}

  nlnet:
    recipe: nlnet
    note: Two crops; 25 superpixels of 16 pixels.
    model: &nlnet {sampler: {count: 2}, nodes: {cells: 5, pixels: 16}}
    train: *shorter
  ridge for nlnet:
    recipe: nlnet
    model: *nlnet
    model.backbone: [{name: vgg16.tv_in1k, stages: [0, 1, 2, 3, 4], summary: true, frozen: true}]
    <<: *ridge
  nlnet-style:
    recipe: nlnet-style
    note: One 448 px crop; width 128.
    model.sampler: *center
    model.projection.width: 128
    train: *short
  ridge for nlnet-style: {recipe: nlnet-style, model.sampler: *center, <<: *ridge}

  uhd-gcn: &uhd
    recipe: uhd-gcn
    note: 3x3 patches of 128 px; k = 4; width 256.
    model: &nine {sampler: {size: 128, columns: 3, rows: 3}}
    model.projection: {width: 256, standardize: true}
    model.graph.k: 4
    train: *short
  uhd-gat: {<<: *uhd, recipe: uhd-gat}
  uhd-gin: {<<: *uhd, recipe: uhd-gin}
  uhd-aga: {<<: *uhd, recipe: uhd-aga}
  no-graph:
    recipe: no-graph
    note: 3x3 patches of 128 px; width 256.
    model: *nine
    model.projection: {width: 256, standardize: true}
    train: *short
  ridge for uhd-gcn: {recipe: uhd-gcn, model: *nine, <<: *ridge}

  dbcnn:
    recipe: dbcnn
    published: 0.851
    note: Its small network is untrained. One 224 px crop, with maps averaged to 7x7.
    model: &dbcnn {sampler: {size: 224, budget: 1}, nodes.sides: [7]}
    train: {epochs: 6, batch_size: 16}
  ridge for dbcnn: {recipe: dbcnn, model: *dbcnn, <<: *ridge}

  uiqa:
    recipe: uiqa
    note: Views of 160 px.
    model: &uiqa {sampler.cells: 5}
    model.projection.standardize: true
    train: *short
  ridge for uiqa: {recipe: uiqa, model: *uiqa, <<: *ridge}

  gs-piqa-style:
    recipe: gs-piqa-style
    note: Swin-T stands in for Swin-B. A 224 px mosaic.
    model: &piqa {sampler.cells: 7, backbone: swin_tiny_patch4_window7_224.ms_in1k}
    train: *short
  ridge for gs-piqa-style: {recipe: gs-piqa-style, model: *piqa, <<: *ridge}

  contrique:
    recipe: contrique
    published: 0.845
    note: ImageNet weights stand in for its pre-training, so this is not CONTRIQUE. One tile at each scale.
    model.sampler.budget: 1
  arniqa:
    recipe: arniqa
    published: 0.797
    note: ImageNet weights stand in for its pre-training, so this is not ARNIQA. Crops of 112 px.
    model.sampler.size: 112
