# @package _global_
# Table 2: CMLM and LayerGLAT, to be run on raw data.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: cmlm,layerglat
decode:
  length_beam: ${model.reported.length_beam}
