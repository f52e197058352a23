# The paper's pipeline on a frozen ResNet-50, for CLIVE's image size of 500 px.
#
#     zoo data synth PHOTOS --rounds 2 --out ranked
#     zoo train gcn-clive data.sources.0.root=CLIVE data.sources.1.labels=ranked/labels.csv
#
# Differences from uhd-gcn-small: larger images are downscaled to that size; it also trains on
# ranked groups; and its graph stage is narrower, which keeps the checkpoint small.
extends: uhd-gcn-small
model:
  reference_size: 500
  projection: {width: 256, standardize: true}
  mirror: false
loss: {mse: 1, ladder: 0.5}
train: {copies: 1, loss_ema: null, lr: 3e-4}
data:
  sources:
    - {name: clive, bounds: [0, 100]}
    - {order_only: true, share: 0.5}
