# uhd-fast-v1 with DINOv2's deep blocks, also trained on CLIVE's ratings.
#
#     zoo data synth PHOTOS --rounds 2 --out ranked
#     zoo train uhd-best-v1 data.sources.0.root=BIQ2021 data.sources.1.labels=ranked/labels.csv \
#         data.sources.2.root=CLIVE
extends: uhd-fast-v1
model:
  backbone.1.stages: [3, 4, 5, 6, 7, 8, 9, 10, 11]
data:
  sources:
    - {name: biq2021, score_factor: 100, bounds: [0, 100]}
    - {order_only: true, share: 0.15}
    - {name: clive, share: 0.08}
