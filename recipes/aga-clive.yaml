# gcn-clive with AGAIQA's adaptive graph attention layers.
#
#     zoo train aga-clive data.sources.0.root=CLIVE data.sources.1.labels=ranked/labels.csv
extends: gcn-clive
model:
  layers: aga
