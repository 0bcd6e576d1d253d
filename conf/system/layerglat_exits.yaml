# @package _global_
defaults:
  - override /model: layerglat

decode:
  iterations: [1, 10]
  length_beam: 3
  layers: all
