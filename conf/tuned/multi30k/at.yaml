# @package _global_
model:
  dropout: 0.15
trainer:
  max_steps: 2150
