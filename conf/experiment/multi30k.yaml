# @package _global_
# A 15-minute run on two CPU cores. Other models' numbers of updates are in tuned/multi30k.
defaults:
  - override /data: multi30k
  - override /size: small

model:
  dropout: 0.05
data:
  length_buckets: 3
trainer:
  max_steps: 1400
