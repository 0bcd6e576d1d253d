# @package _global_
defaults: [/tuned/multi30k/ctc, _self_]

model:
  upsample: 2
  bigram_measure: precision
trainer:
  max_steps: 1600
