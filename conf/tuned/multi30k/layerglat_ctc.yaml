# @package _global_
defaults: [multi30k/ctc, _self_]

trainer:
  max_steps: 1850
