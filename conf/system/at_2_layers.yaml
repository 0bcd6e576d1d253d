# @package _global_
defaults:
  - override /model: at

size:
  decoder_layers: 2
