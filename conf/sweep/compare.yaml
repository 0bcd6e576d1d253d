# @package _global_
# Four parallel models with three seeds each, as students of one teacher.
teacher: auto
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: nat,glat,cmlm,layerglat
      seed: 1,2,3
