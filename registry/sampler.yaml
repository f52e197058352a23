- name: grid
  target: zoo.components.samplers.regular:Grid
  summary: Native-resolution patches on an evenly spaced grid
  reference: UHD-GCN-BIQA
- name: tiles
  target: zoo.components.samplers.regular:Tiles
  summary: Large tiles that cover the image once, for cells pooled from shared feature maps
- name: multi_scale
  target: zoo.components.samplers.multi_scale:MultiScale
  summary: Native-resolution patches and downscaled views, within a patch budget
- name: crops
  target: zoo.components.samplers.regular:Crops
  summary: Native-resolution crops, each a separate graph
  reference: Yang et al. 2022, MANIQA
- name: fragments
  target: zoo.components.samplers.regular:Fragments
  summary: A mosaic of native-resolution fragments, with optional context views
  reference: Wu et al. 2022, FAST-VQA
- name: resize
  target: zoo.components.samplers.regular:Resize
  summary: The whole image resized to one patch
- name: scene_detail
  target: zoo.components.samplers.scene:SceneAndDetail
  summary: The resized image, and native-resolution windows at its strongest edges
- name: five_crops
  target: zoo.components.samplers.crop_sets:FiveCrops
  summary: Center and corner crops, each a separate graph
  reference: Sun et al. 2023, StairIQA
- name: mirrored_crops
  target: zoo.components.samplers.crop_sets:MirroredCrops
  summary: Native-resolution crops, each followed by its mirror
  reference: Golestaneh et al. 2022, TReS
- name: two_scales
  target: zoo.components.samplers.crop_sets:TwoScales
  summary: Tiles or five crops, at full and half resolution
  reference: Madhusudana et al. 2022, CONTRIQUE
