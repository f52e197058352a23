# The control for uhd-gcn: the same parameter count, with no messages between patches.
#
#     zoo train no-graph data.root=UHD-IQA
#
# It differs from uhd-gcn only in the layer and the graph.
extends: uhd-gcn
model:
  graph: none
  layers: mlp
