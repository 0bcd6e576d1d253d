# @package _global_
# Figure 4: glancing from a random layer against the last.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.glance_layer: random,last
decode:
  iterations: [1, 10]
evaluate:
  splits: [valid, test]
  exit_layers: all
