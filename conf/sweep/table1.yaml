# @package _global_
# Every system of the paper's Table 1. With data.distilled=OUT, at is its "+ KD" row.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: at,nat,glat,dslp,glat_dslp,cmlm,disco,layerglat
decode:
  remove_repeats: [null, false]   # the model's default, and as published
  length_beam: ${model.reported.length_beam}
