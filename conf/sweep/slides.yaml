# @package _global_
# The models of Pletenev's head study, and LayerGLAT. His corpus is experiment=wmt16_en_de, distilled.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: at,cmlm,disco,layerglat
      depth: 6-6,12-1
