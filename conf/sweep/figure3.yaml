# @package _global_
# Figure 3: one LayerGLAT for each λ1.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.glance_ratio: 0,0.1,0.3,0.5,0.7
decode:
  remove_repeats: [null, false]   # the model's default, and as published
  iterations: [1, 10]
  layers: null
evaluate:
  splits: [valid, test]
