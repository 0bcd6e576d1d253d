# @package _global_
# Thirteen runs in about twelve minutes on two cores.
trainer:
  max_steps: 500
  diagnose_every: 500
decode:
  layers: null
