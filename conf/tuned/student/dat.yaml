# @package _global_
model:
  upsample: 2
  bigram_share: 0.2
  bigram_measure: precision
  objective:
    drawn_pieces: 256
size:
  decoder_layers: 1         # a second adds about 0.3 BLEU, but translates half as long again
