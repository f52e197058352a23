# The resizing baseline: the whole image at 512 px, which discards fine detail.
#
#     zoo train resize data.root=UHD-IQA
#
# Unlike uhd-gcn, it has one node, and so no graph or attention.
extends: no-graph
model:
  sampler: {name: resize, size: 512}
  layers: []
  readout: mean
