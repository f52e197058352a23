# uhd-gcn for images of about 500 px: a frozen backbone, a 3x3 grid and k = 4.
#
#     zoo train uhd-gcn-small data.labels=scores.csv
#
# It differs from the paper in those three settings, and trains for fewer epochs.
extends: uhd-gcn
model:
  sampler: {columns: 3, rows: 3}
  backbone: {frozen: true}
  graph: {k: 4}
train:
  epochs: 12
  select_after: 0.6  # A small validation split often favors an undertrained epoch by chance.
