# @package _global_
# An hour on one CPU core, for a corpus of about 50,000 pairs that you choose with data=.
# Every model gets the same updates, of the same size.
defaults:
  - override /size: small
  - override /tuned_for: midsize

model:
  dropout: ${oc.select:model.tuned_dropout,0.05}
data:
  length_buckets: 3
trainer:
  max_steps: 3000
