# @package _global_
# What a model's own file builds on. The recipe adds its switches.
model:
  name: ${hydra:runtime.choices.model}
  dropout: 0.1
  network:
    family: parallel
    feedback: none
  objective:
    label_smoothing: 0.1
  decoding: {}              # defaults stored with the model
  trained_for:              # other decoding is legal, but gets a warning
    iterations: false
    early_exit: false
  reported:                 # the paper's grid
    iterations: null
    length_beam: null
