- name: mse
  target: zoo.components.losses:Mse
  summary: Mean squared error
  reference: UHD-GCN-BIQA
- name: correlation
  target: zoo.components.losses:Correlation
  summary: One minus the Pearson correlation
  reference: UHD-GCN-BIQA
- name: rank
  target: zoo.components.losses:Rank
  summary: Logistic loss on ordered pairs
  reference: UHD-GCN-BIQA
- name: variance
  target: zoo.components.losses:Variance
  summary: Squared difference between the standard deviations of predictions and labels
  reference: UHD-GCN-BIQA
- name: l1
  target: zoo.components.losses:L1
  summary: Mean absolute error
- name: huber
  target: zoo.components.losses:Huber
  summary: Quadratic for small errors, linear for large ones
- name: ordinal
  target: zoo.components.losses:Ordinal
  summary: Binary cross-entropy on score thresholds; requires the php readout
  reference: Wang et al. 2024, AGAIQA
- name: fidelity
  target: zoo.components.losses:Fidelity
  summary: Pairwise fidelity under Thurstone's model
  reference: Tsai et al. 2007
- name: ladder
  target: zoo.components.losses:RankedGroupMargin
  summary: Margin loss between the levels of a ranked group
- name: differences
  target: zoo.components.losses:Differences
  summary: Huber loss on pairwise score differences
  reference: Jia et al. 2022, NLNet
- name: triplet
  target: zoo.components.losses:Triplet
  summary: Triplet loss anchored on the best and worst images of a batch
  reference: Golestaneh et al. 2022, TReS
- name: mirror
  target: zoo.components.losses:Mirror
  summary: Consistency between a crop and its mirror; requires mirrored_crops and the skip readout
  reference: Golestaneh et al. 2022, TReS
- name: pivot_distance
  target: zoo.components.losses:PivotDistance
  summary: Regresses pivot distances on score differences; requires the pivots readout
  reference: Shin et al. 2024, QCN
