# CONTRIQUE's encoder learns, from scratch, similar embeddings for crops with the same distortion.
#
#     zoo pretrain contrique photos=PHOTOS --out runs/contrique-encoder
#
# The labels are synthetic. The step count equals 25 epochs of 700,000 distorted images.
# Differences from the paper: your images replace both KADIS-700k and the authentic half, so they
# should include imperfect ones; this project's own 25 kinds of distortion are applied on the fly;
# both views come from one region of the image; YCbCr replaces LAB; and pixels are normalized as the
# backbone requires.
format: 1
backbone: {name: resnet50.tv_in1k, pretrained: false}
objective: class_contrast
size: 256
short_side: 768
steps: 68000
batch_size: 1024  # two views each of 512 images
optimizer: sgd
lr: 0.6
weight_decay: 1e-4
warmup: 0.1
clip: null
