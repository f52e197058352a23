format: 1
extends: quickstart
model:
  sampler: {size: 16, columns: 2, rows: 2}
  backbone: {name: test_resnet, stages: [0]}
  projection: {width: 8}
  graph: {k: 2}
  layers: {norm: layer}
  readout: {hidden: 8}
loss: mse
train: {epochs: 4, batch_size: 12}
data: {labels: data/labels.csv}
