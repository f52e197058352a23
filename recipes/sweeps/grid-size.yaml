# Grid size with the MSE loss only: the UHD paper's Table 3, including the row that ran out of memory.
#
#     zoo compare grid-size data.root=UHD-IQA --out runs/grid-size
format: 1
recipes: [{extends: uhd-gcn, loss: mse}]
baseline: 18x12
variants:
  15x10: {model.sampler: {columns: 15, rows: 10}, model.graph.k: 20, published: 0.7791}
  18x12: {model.sampler: {columns: 18, rows: 12}, published: 0.7920}
  21x14: {model.sampler: {columns: 21, rows: 14}}
