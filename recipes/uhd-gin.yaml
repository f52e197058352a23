# The paper's pipeline with graph isomorphism layers.
#
#     zoo train uhd-gin data.root=UHD-IQA
#
# It differs from uhd-gcn only in the layer.
extends: uhd-gcn
model:
  layers: gin
