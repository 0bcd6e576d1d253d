# @package _global_
trainer:
  max_steps: 1200
