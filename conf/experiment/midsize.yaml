# @package _global_
# An hour on one CPU core, for a corpus of about 50,000 pairs that you choose with data=.
# Other models' numbers of updates are in tuned/midsize.
defaults:
  - override /size: small

model:
  dropout: 0.05
data:
  length_buckets: 3
trainer:
  max_steps: 3000
