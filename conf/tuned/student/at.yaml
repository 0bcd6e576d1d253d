# @package _global_
model:
  tuned_dropout: 0.15
