# @package _global_
# Table 2: CMLM and LayerGLAT, to be run on raw data.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: cmlm,layerglat
decode:
  remove_repeats: [null, false]   # the model's default, and as published
  length_beam: ${model.reported.length_beam}
