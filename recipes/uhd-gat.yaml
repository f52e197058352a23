# The paper's pipeline with graph attention layers.
#
#     zoo train uhd-gat data.root=UHD-IQA
#
# It differs from uhd-gcn only in the layer.
extends: uhd-gcn
model:
  layers: gat
