- name: gated_attention
  target: zoo.components.readouts.pooling:GatedAttention
  summary: An MLP on the attention-weighted mean of the nodes
  reference: UHD-GCN-BIQA
- name: mean
  target: zoo.components.readouts.pooling:Mean
  summary: An MLP on the mean node
- name: max
  target: zoo.components.readouts.pooling:Max
  summary: An MLP on each channel's maximum
- name: mean_std
  target: zoo.components.readouts.pooling:MeanStd
  summary: An MLP on the mean and standard deviation of the nodes
  reference: Jia et al. 2022, NLNet
- name: concat
  target: zoo.components.readouts.pooling:Concatenate
  summary: An MLP on the concatenation of all nodes
  reference: Sun et al. 2024, UIQA
- name: patch_weighted
  target: zoo.components.readouts.pooling:PatchWeighted
  summary: The weighted mean of per-node scores
  reference: Yang et al. 2022, MANIQA
- name: php
  target: zoo.components.readouts.pooling:Php
  summary: The mean of a patch-weighted regression and an ordinal regression
  reference: Wang et al. 2024, AGAIQA
- name: damage_costs
  target: zoo.components.readouts.damage_costs:DamageCosts
  summary: A ridge regression on the scene summary, minus the cost of each measured distortion
- name: ridge
  target: zoo.components.readouts.ridge:RidgeRegression
  summary: A closed-form ridge regression on each view's mean node
- name: kernel_ridge
  target: zoo.components.readouts.ridge:KernelRidge
  summary: A closed-form Gaussian-kernel ridge regression on the mean node
- name: naturalness
  target: zoo.components.readouts.naturalness:Naturalness
  summary: The distance from a Gaussian fitted to the patches of the best-rated images
  reference: Mittal et al. 2013, NIQE
- name: linear
  target: zoo.components.readouts.pooling:Linear
  summary: Two linear layers on the mean node, with no activation
  reference: Sun et al. 2023, StairIQA
- name: gaussian
  target: zoo.components.readouts.pooling:Gaussian
  summary: Predicts a Gaussian, which is sampled in training
  reference: Sun et al. 2022, GraphIQA
- name: hypernetwork
  target: zoo.components.readouts.hypernetwork:Hypernetwork
  summary: A regressor whose weights are generated from each crop
  reference: Su et al. 2020, HyperIQA
- name: bilinear
  target: zoo.components.readouts.bilinear:Bilinear
  summary: A linear score of the outer product of two backbones' maps
  reference: Zhang et al. 2020, DBCNN
- name: query_decoder
  target: zoo.components.readouts.query_decoder:QueryDecoder
  summary: A transformer decoder with queries derived from the class token
  reference: Qin et al. 2023, DEIQT
- name: skip
  target: zoo.components.readouts.with_summary:Skip
  summary: A linear score of the mean token and the summary
  reference: Golestaneh et al. 2022, TReS
- name: joined_statistics
  target: zoo.components.readouts.with_summary:JoinedStatistics
  summary: An MLP on the nodes' mean and standard deviation, and the summary
  reference: Jia et al. 2022, NLNet
- name: convolutional
  target: zoo.components.readouts.convolutional:Convolutional
  summary: Convolutions over a token grid, then a sigmoid
  reference: Chen et al. 2024, MobileIQA
- name: pivots
  target: zoo.components.readouts.pivots:Pivots
  summary: Interpolation between learned score pivots
  reference: Shin et al. 2024, QCN
