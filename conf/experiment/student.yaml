# @package _global_
# The model to deploy: small, and in one pass. Choose its corpus with data=, and give it a teacher.
defaults:
  - override /model: layerglat_dat
  - override /size: small
  - override /tuned_for: student

teacher_beam: 1             # three times as much text in the same time
own_subwords: true
model:
  dropout: ${oc.select:model.tuned_dropout,0.05}
data:
  drop_failures: true
trainer:
  max_steps: null           # the length follows the amount of text
