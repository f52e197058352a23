# NIQE: the distance between the statistics of an image's 96 px patches and those of reference images.
#
#     zoo train niqe data.root=CLIVE
#
# Differences from the source: the reference images are the best-rated 15% of the training images;
# the statistics have BRISQUE's form, and are computed within each patch; and patches overlap to
# reach the edges. Calibration on the validation split maps the distance to the labels' scale and
# direction.
format: 2
model:
  sampler: {name: tiles, size: 96, budget: 1120}
  backbone: {name: scene_statistics, sharpness: true, frozen: true}
  projection: {width: null}
  readout: {name: naturalness, share: 0.15, sharp: 0.75}
  mirror: false
train: {copies: 1}
data: {name: clive}
