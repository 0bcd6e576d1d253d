# @package _global_
# Thirteen runs in about ten minutes on two cores.
trainer:
  max_steps: 300
  validate_every: 300
  closing_validations: 0
decode:
  layers: null
