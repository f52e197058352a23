# AGAIQA's cross-dataset protocol: train on PIPAL, test on LIVE and TID2013.
#
#     zoo compare pipal-cross data.root=PIPAL evaluate.live.root=LIVE \
#         evaluate.tid2013.root=TID2013 --out runs/pipal-cross
format: 1
recipes: [maniqa, dor-iqa, aga-iqa]
set: {data.name: pipal}
evaluate:
  live: {name: live}
  tid2013: {name: tid2013}
