# The paper's model on shared feature maps: the same 18x12 nodes, with 69% of the MACs.
#
#     zoo train uhd-gcn-shared data.root=UHD-IQA
#
# Unlike uhd-gcn, it encodes 640 px tiles once, and pools 3x3 cells from each.
extends: uhd-gcn
model:
  sampler: {name: tiles, size: 640, budget: 24}
  nodes: {name: cells, cells: 3, deviation: false}
