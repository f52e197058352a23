# The accuracy cost of sharing one feature map between nodes. Sized for two CPU cores.
#
#     zoo compare shared-maps data.root=ChallengeDB_release --out runs/shared-maps
#
# Both variants have 3x3 nodes: nine overlapping 256 px patches, or nine cells of one 512 px tile.
format: 1
recipes:
  - extends: uhd-gcn-small
    model: {reference_size: 500, mirror: false}
    train: {copies: 1}
    data: {name: clive}
variants:
  patches: {}
  shared:
    model.sampler: {name: tiles, size: 512, budget: 1}
    model.nodes: {name: cells, cells: 3, deviation: false}
