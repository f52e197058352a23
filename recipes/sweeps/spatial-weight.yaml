# The weight of spatial distance against feature distance in the graph: the UHD paper's Table 5.
#
#     zoo compare spatial-weight data.root=UHD-IQA --out runs/spatial-weight
format: 1
recipes: [uhd-gcn]
baseline: graph.spatial_weight=0.7
vary:
  model.graph.spatial_weight: [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0]
