# DBCNN's small CNN learns to classify 39 combinations of distortion kind and level.
#
#     zoo pretrain dbcnn photos=PHOTOS --out runs/scnn
#
# The labels are synthetic. The step count equals 30 epochs of 850,000 crops. Differences from the
# paper: your images replace Waterloo and PASCAL VOC; crops are distorted on the fly, at this
# project's own strengths; and the crop size, the learning rate and its cosine decay differ.
format: 1
backbone: scnn
objective: classes
size: 224
steps: 200000
batch_size: 128
optimizer: sgd
lr: 0.02
weight_decay: 5e-4
clip: null
