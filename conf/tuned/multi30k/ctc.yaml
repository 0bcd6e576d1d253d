# @package _global_
model:
  upsample: 1.5
  bigram_share: 0.2
size:
  decoder_layers: 2
