# GraphIQA's backbone learns distortion kinds from graphs of crops, and levels from their nodes.
#
#     zoo pretrain graphiqa photos=PHOTOS --out runs/graphiqa-backbone
#
# It starts from ImageNet weights, and the labels are synthetic. Differences from the paper: your
# images replace KADIS-700k; this project's own 25 kinds of distortion are applied on the fly; edge
# weights are absolute values; the step count and the cosine decay differ; and only the backbone is
# kept, whereas the paper also transfers its node and edge networks.
format: 1
backbone: resnet50.tv_in1k
objective: graph_triplets
size: 224
steps: 100000
batch_size: 96  # one triplet of graphs
graph_size: 32
lr: 1e-5
weight_decay: 0
clip: null
