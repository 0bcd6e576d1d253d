# @package _global_
# The publication's: post-norm, learned positions, AdamW and an inverse square root schedule.
defaults:
  - override /optim: adamw

model:
  trim_output: false
  network:
    pre_norm: false
    rotary: false
    soft_copy: false
    residual_fusion: false
data:
  length_buckets: 1
trainer:
  closing_validations: 0
