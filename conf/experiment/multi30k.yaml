# @package _global_
# Each model's 15-minute run on two CPU cores. Its own numbers are in tuned/multi30k.
defaults:
  - override /data: multi30k
  - override /size: small

trainer:
  max_steps: 2400
