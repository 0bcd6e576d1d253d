# @package _global_
# What learns most in a minute.
model:
  trim_output: true         # no logits for pieces that only the source side has
  network:
    pre_norm: true
    rotary: true
    soft_copy: true
    residual_fusion: true
