- name: patch_mean
  target: zoo.components.nodes.pooling:PatchMean
  summary: "One node per patch: the mean of each selected stage"
  reference: UHD-GCN-BIQA
- name: patch_stats
  target: zoo.components.nodes.pooling:PatchStatistics
  summary: "One node per patch: the mean and standard deviation of each selected stage"
- name: cells
  target: zoo.components.nodes.pooling:Cells
  summary: A grid of nodes per patch, each pooled from its region of the feature maps
- name: tokens
  target: zoo.components.nodes.pooling:Tokens
  summary: One node per position of the last feature map
  reference: Yang et al. 2022, MANIQA
- name: unit_mean
  target: zoo.components.nodes.pooling:UnitMean
  summary: "One node per patch: the L2-normalized mean of each selected stage"
  reference: Madhusudana et al. 2022, CONTRIQUE
- name: l2_pooled
  target: zoo.components.nodes.pooling:L2Pooled
  summary: L2-pooled tokens of each stage, with the last stage's mean as the summary
  reference: Golestaneh et al. 2022, TReS
- name: maps
  target: zoo.components.nodes.maps:Maps
  summary: One node per patch, which holds each stage's feature map
- name: superpixels
  target: zoo.components.nodes.superpixels:Superpixels
  summary: SLIC superpixels, each embedded by attention among its pixels
  reference: Jia et al. 2022, NLNet
