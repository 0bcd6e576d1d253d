# @package _global_
defaults: [multi30k/ctc, _self_]

model:
  bigram_measure: precision
trainer:
  max_steps: 2000
