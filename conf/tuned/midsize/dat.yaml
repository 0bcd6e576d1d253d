# @package _global_
model:
  upsample: 2
  bigram_share: 0.2
  bigram_measure: precision
size:
  decoder_layers: 2
