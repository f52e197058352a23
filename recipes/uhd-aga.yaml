# The paper's pipeline with AGAIQA's adaptive graph attention layers.
#
#     zoo train uhd-aga data.root=UHD-IQA
#
# It differs from uhd-gcn only in the layer.
extends: uhd-gcn
model:
  layers: aga
