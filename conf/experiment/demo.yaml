# @package _global_
# What passes and layers are for, offline and in under three minutes.
defaults:
  - override /data: demo

trainer:
  max_steps: 800
