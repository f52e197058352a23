# DEIQT: a decoder with a panel of six queries, on DeiT III tokens.
#
#     zoo train deiqt data.root=CLIVE
#
# Differences from the source: scoring uses 10 fixed crops; the tokens' final norm has no gain or
# bias; the schedule is cosine; and training takes one crop per image per epoch, for ten times the
# epochs. The source does not state which DeiT III weights it uses.
format: 2
model:
  sampler: {name: crops, size: 224, count: 10}
  backbone: {name: deit3_small_patch16_224.fb_in22k_ft_in1k, pooled: true}
  nodes: tokens
  projection: {width: null}
  readout: {name: query_decoder, queries: 6, heads: 6}
  mirror: false
loss: huber
train: {epochs: 90, batch_size: 16, lr: 2e-4, weight_decay: 0.05, warmup: 0.33, loss_ema: null}
data: {name: clive}
