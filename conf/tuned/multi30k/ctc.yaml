# @package _global_
model:
  upsample: 1.5
  bigram_share: 0.2
size:
  decoder_layers: 2
data:
  tokens_per_update: 1024
  length_buckets: 2
trainer:
  max_steps: 3000
