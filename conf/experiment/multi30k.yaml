# @package _global_
# About 15 minutes on two CPU cores. Every model gets the same updates, of the same size.
defaults:
  - override /data: multi30k
  - override /size: small
  - override /tuned_for: multi30k

model:
  dropout: ${oc.select:model.tuned_dropout,0.05}
data:
  length_buckets: 3
trainer:
  max_steps: 1400
