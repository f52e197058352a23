# BRISQUE: 36 natural scene statistics, and a regression with a Gaussian kernel.
#
#     zoo train brisque data.root=CLIVE
#
# It is fitted to your ratings, not to LIVE. Differences from the source: kernel ridge regression
# replaces the support vector machine, and the statistics are averaged over 512 px tiles.
format: 2
model:
  sampler: {name: tiles, size: 512, budget: 48}
  backbone: {name: scene_statistics, frozen: true}
  projection: {width: null}
  readout: kernel_ridge
  mirror: false
train: {copies: 1}
data: {name: clive}
