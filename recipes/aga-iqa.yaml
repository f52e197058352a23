# AGAIQA: DOR-IQA with adaptive graph attention over each token's 8 neighbors.
#
#     zoo train aga-iqa data.name=koniq-10k data.root=KonIQ
#
# It follows the paper, not the authors' code (raw edge weights, 32 levels, loss weight 0.005). It
# has maniqa's differences from the source, and MSE applies to the mean of the two branches.
extends: dor-iqa
model:
  graph: grid
  layers:
    - transposed_attention
    - {name: project, width: 768}
    - {name: aga, edges: per_edge, block: plain}
    - swin
    - transposed_attention
    - {name: project, width: 384}
    - {name: aga, edges: per_edge, block: plain}
