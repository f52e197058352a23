# The 28 loss settings of the UHD paper's Table 4.
#
#     zoo compare loss-weights data.root=UHD-IQA --out runs/loss-weights
#
# Table 4's best row equals Table 5's spatial-only row, so this sweep uses the spatial graph.
format: 1
recipes: [{extends: uhd-gcn, model.graph: spatial_knn}]
vary:
  loss:
    - {correlation: 0.8, rank: 0.2}
    - {correlation: 0.6, mse: 0.4}
    - {mse: 1.0}
    - {correlation: 0.4, mse: 0.6}
    - {correlation: 0.2, rank: 0.8}
    - {correlation: 0.2, mse: 0.8}
    - {correlation: 1.0}
    - {mse: 0.8, rank: 0.2}
    - {correlation: 0.8, mse: 0.2}
    - {correlation: 0.8, variance: 0.2}
    - {mse: 0.6, rank: 0.4}
    - {mse: 0.4, rank: 0.6}
    - {rank: 0.6, variance: 0.4}
    - {correlation: 0.6, rank: 0.4}
    - {rank: 0.8, variance: 0.2}
    - {correlation: 0.4, rank: 0.6}
    - {mse: 0.8, variance: 0.2}
    - {rank: 1.0}
    - {mse: 0.2, rank: 0.8}
    - {rank: 0.4, variance: 0.6}
    - {correlation: 0.6, variance: 0.4}
    - {correlation: 0.4, variance: 0.6}
    - {rank: 0.2, variance: 0.8}
    - {mse: 0.4, variance: 0.6}
    - {correlation: 0.2, variance: 0.8}
    - {mse: 0.2, variance: 0.8}
    - {variance: 1.0}
    - {mse: 0.6, variance: 0.4}
