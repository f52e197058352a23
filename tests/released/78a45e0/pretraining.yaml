format: 1
photos: unlabeled
backbone: {name: test_resnet, pretrained: false, stages: [0]}
objective: pair_contrast
steps: 10
batch_size: 8
size: 32
short_side: 128
optimizer: sgd
lr: 0.01
validation_fraction: 0.25
