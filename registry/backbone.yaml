- name: resnet50.tv_in1k
  target: zoo.components.backbones.timm_models:TimmBackbone
  summary: ResNet-50, the paper's backbone. Any other timm model name also works
  reference: He et al. 2016
  download:
    file: model.safetensors
    revision: 78f3ecfdb38e06d9b8397f662e7ab8fee96026fa
    sha256: 5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888
- name: resnet18.a1_in1k
  target: zoo.components.backbones.timm_models:TimmBackbone
  summary: ResNet-18
  reference: He et al. 2016
- name: mobilenetv3_large_100.ra_in1k
  target: zoo.components.backbones.timm_models:TimmBackbone
  summary: MobileNetV3, with the best accuracy for its cost
  reference: Howard et al. 2019
  download:
    file: model.safetensors
    revision: 96f46a1c52932f27492dff66c72378eb99b443a7
    sha256: f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85
- name: convnext_tiny.in12k_ft_in1k
  target: zoo.components.backbones.timm_models:TimmBackbone
  summary: ConvNeXt-T
  reference: Liu et al. 2022
- name: swin_tiny_patch4_window7_224.ms_in1k
  target: zoo.components.backbones.timm_models:TimmBackbone
  summary: Swin-T
  reference: Liu et al. 2021
- name: vit_small_patch14_dinov2.lvd142m
  target: zoo.components.backbones.timm_models:TimmBackbone
  summary: DINOv2 ViT-S/14
  reference: Oquab et al. 2023
  download:
    file: model.safetensors
    revision: 4610ca143709d58a633b6397a74412c2c3842454
    sha256: 04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081
- name: vit_base_patch8_224.augreg2_in21k_ft_in1k
  target: zoo.components.backbones.timm_models:TimmBackbone
  summary: ViT-B/8, AGAIQA's backbone
  reference: Dosovitskiy et al. 2021
- name: detail
  target: zoo.components.backbones.detail:Detail
  summary: Measures blur, noise, compression and other distortions in 64 px windows, with error estimates
- name: clip-b32
  target: zoo.components.backbones.timm_models:TimmBackbone
  summary: CLIP's ViT-B/32 image tower
  reference: Radford et al. 2021
  download:
    model: vit_base_patch32_clip_quickgelu_224.openai
    repository: timm/vit_base_patch32_clip_224.openai
    file: open_clip_model.safetensors
    revision: a6f597a30f7b82c51704746581f9a4e41421e878
    sha256: e6d1bd7789aa45192b3bf90570a789b478bae1b74ebcce7eddd908e83a2b7c31
- name: clip-b16
  target: zoo.components.backbones.timm_models:TimmBackbone
  summary: CLIP's ViT-B/16 image tower
  reference: Radford et al. 2021
  download:
    model: vit_base_patch16_clip_quickgelu_224.openai
    repository: timm/vit_base_patch16_clip_224.openai
    file: open_clip_model.safetensors
    revision: 977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d
    sha256: 4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f
- name: siglip-b16
  target: zoo.components.backbones.timm_models:TimmBackbone
  summary: SigLIP's ViT-B/16 image tower
  reference: Zhai et al. 2023
  download:
    model: vit_base_patch16_siglip_224.webli
    repository: google/siglip-base-patch16-224
    file: model.safetensors
    revision: 7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed
    sha256: 2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8
- name: siglip2-b16
  target: zoo.components.backbones.timm_models:TimmBackbone
  summary: SigLIP 2's ViT-B/16 image tower
  reference: Tschannen et al. 2025
  download:
    model: vit_base_patch16_siglip_224.v2_webli
    repository: google/siglip2-base-patch16-224
    file: model.safetensors
    revision: 75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2
    sha256: 612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b
- name: levels
  target: zoo.components.backbones.levels:Levels
  summary: Brightness, range and clipping, with no parameters
- name: scene_statistics
  target: zoo.components.backbones.scene_statistics:SceneStatistics
  summary: 36 natural scene statistics, with no parameters
  reference: Mittal et al. 2012, BRISQUE
- name: pixels
  target: zoo.components.backbones.pixels:Pixels
  summary: Contrast-normalized RGB and CIELAB, with no parameters
  reference: Jia et al. 2022, NLNet
- name: scnn
  target: zoo.components.backbones.scnn:Scnn
  summary: Nine small convolutions, untrained without weights from zoo pretrain
  reference: Zhang et al. 2020, DBCNN
