# @package _global_
# Figure 4: glancing from a random layer against the last.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.glance_layer: random,last
decode:
  remove_repeats: [null, false]   # the model's default, and as published
  iterations: [1, 10]
  layers: all
evaluate:
  splits: [valid, test]
