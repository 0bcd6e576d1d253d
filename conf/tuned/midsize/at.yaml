# @package _global_
model:
  dropout: 0.1
trainer:
  max_steps: 4600
