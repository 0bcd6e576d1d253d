# @package _global_
defaults: [multi30k/ctc, _self_]

model:
  upsample: 2
trainer:
  max_steps: 1600
