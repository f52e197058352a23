# Eq. 7 as printed, against the shifted form, in which nearer neighbors have higher weights.
#
#     zoo compare affinity data.root=UHD-IQA --out runs/affinity
format: 1
recipes: [uhd-gcn]
vary:
  model.graph.affinity: [literal, shifted]
