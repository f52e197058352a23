# ARNIQA's encoder learns to match two images that have the same sequence of distortions.
#
#     zoo pretrain arniqa photos=PHOTOS --out runs/arniqa-encoder
#
# It starts from ImageNet weights, and the labels are synthetic. The step count equals 10 epochs of
# 140,000 images. Differences from the paper: your images replace KADIS; the 25 kinds of distortion
# are this project's own; and the cosine decay has no restarts.
format: 1
backbone: resnet50.tv_in1k
objective: pair_contrast
size: 224
steps: 87500
batch_size: 64  # 16 pairs of images, each at two scales
optimizer: sgd
lr: 1e-3
weight_decay: 1e-4
warmup: 0
clip: null
