# @package _global_
model:
  upsample: 2
  bigram_share: 0.2
  bigram_measure: precision
size:
  decoder_layers: 2
data:
  tokens_per_update: 1024
  length_buckets: 2
trainer:
  max_steps: 4000
