# The neighbor count k with the MSE loss only: both ranges of the UHD paper's Figure 3.
#
#     zoo compare neighbours data.root=UHD-IQA --out runs/neighbours
format: 1
recipes: [{extends: uhd-gcn, loss: mse}]
baseline: graph.k=24
vary:
  model.graph.k: [4, 8, 12, 16, 20, 21, 22, 23, 24, 25, 26, 27, 28]
