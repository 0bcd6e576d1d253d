# @package _global_
# What learns most in a minute.
model:
  network:
    pre_norm: true
    rotary: true
    soft_copy: true
