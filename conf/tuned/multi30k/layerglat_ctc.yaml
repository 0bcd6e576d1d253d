# @package _global_
defaults: [/tuned/multi30k/ctc, _self_]

trainer:
  max_steps: 1850
