- name: gcn
  target: zoo.components.layers.message_passing:Gcn
  summary: Graph convolution
  reference: Kipf and Welling 2017
- name: gat
  target: zoo.components.layers.message_passing:Gat
  summary: Graph attention
  reference: Velickovic et al. 2018
- name: gatv2
  target: zoo.components.layers.message_passing:GatV2
  summary: Dynamic graph attention
  reference: Brody et al. 2022
- name: gin
  target: zoo.components.layers.message_passing:Gin
  summary: Graph isomorphism layer
  reference: Xu et al. 2019
- name: sage
  target: zoo.components.layers.message_passing:Sage
  summary: GraphSAGE with a weighted mean
  reference: Hamilton et al. 2017
- name: aga
  target: zoo.components.layers.agaiqa:Aga
  summary: Learned edge weights, then channel mixing
  reference: Wang et al. 2024, AGAIQA
- name: transposed_attention
  target: zoo.components.layers.agaiqa:TransposedAttention
  summary: Self-attention across channels
  reference: Yang et al. 2022, MANIQA
- name: swin
  target: zoo.components.layers.agaiqa:Swin
  summary: Scaled residual groups of Swin blocks over a token grid
  reference: Yang et al. 2022, MANIQA
- name: project
  target: zoo.components.layers.agaiqa:Project
  summary: A linear projection to another width
- name: mlp
  target: zoo.components.layers.message_passing:Mlp
  summary: The baseline without message passing, with the parameter count of gcn
- name: transformer
  target: zoo.components.layers.transformer:Transformer
  summary: A pre-norm transformer encoder layer over a token grid
  reference: Golestaneh et al. 2022, TReS
- name: staircase
  target: zoo.components.layers.staircase:Staircase
  summary: Convolution chains that fuse every stage's feature map into the last
  reference: Sun et al. 2023, StairIQA
- name: multi_view
  target: zoo.components.layers.multi_view:MultiView
  summary: Parallel attention blocks over stages, positions and channels
  reference: Chen et al. 2024, MobileIQA
- name: non_local
  target: zoo.components.layers.nonlocal_attention:NonLocal
  summary: Stacked graph attention with an initial residual and concatenated outputs
  reference: Jia et al. 2022, NLNet
- name: distortion_graph
  target: zoo.components.layers.distortion_graph:DistortionGraph
  summary: Graph convolution over the edges of a training batch; per node in evaluation
  reference: Sun et al. 2022, GraphIQA
