# The detail backbone learns to regress distortion strengths, from good images distorted on the fly.
#
#     zoo pretrain detail photos=PHOTOS --out runs/detail
#
# The labels are synthetic: they are the strengths that were applied.
format: 1
backbone: {name: detail, pretrained: false}
objective: strengths
steps: 11000
batch_size: 128
lr: 2e-3
