- name: hybrid_knn
  target: zoo.components.graphs:HybridKnn
  summary: Nearest neighbors by a mix of spatial and feature distance
  reference: UHD-GCN-BIQA
- name: spatial_knn
  target: zoo.components.graphs:SpatialKnn
  summary: Nearest neighbors by spatial distance
  reference: UHD-GCN-BIQA
- name: feature_knn
  target: zoo.components.graphs:FeatureKnn
  summary: Nearest neighbors by cosine distance
  reference: UHD-GCN-BIQA
- name: grid
  target: zoo.components.graphs:GridGraph
  summary: The 8-connected grid
  reference: Wang et al. 2024, AGAIQA
- name: threshold
  target: zoo.components.graphs:Threshold
  summary: Edges where the cosine similarity reaches a threshold
  reference: Jia et al. 2022, NLNet
- name: complete
  target: zoo.components.graphs:Complete
  summary: The complete graph
- name: none
  target: zoo.components.graphs:NoEdges
  summary: Self-loops only
- name: across_views
  target: zoo.components.graphs:AcrossViews
  summary: Edges between nearby nodes of different views
