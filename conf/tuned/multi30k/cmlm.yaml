# @package _global_
trainer:
  max_steps: 2400
