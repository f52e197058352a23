# The accuracy cost of partial gradient replay. Sized for two CPU cores.
#
#     zoo compare replay data.root=ChallengeDB_release --out runs/replay
#
# The paper's graph stage on 25 patches of 96 px, encoded by MobileNetV3-Small.
format: 1
recipes:
  - extends: uhd-gcn
    model:
      sampler: {size: 96, columns: 5, rows: 5}
      backbone: mobilenetv3_small_100.lamb_in1k
      projection: {width: 128}
      graph: {k: 4}
      mirror: false
    train: {epochs: 3, lr: 1e-3, backbone_lr: 1e-5, select_after: 0.9, copies: 1}
    data: {name: clive}
variants:
  all: {model.backbone.frozen: false}
  a tenth: {model.backbone.frozen: false, train.replay_fraction: 0.1}
  frozen: {model.backbone.frozen: true}
