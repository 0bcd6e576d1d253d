# @package _global_
# The same on the published distilled corpus.
defaults:
  - wmt14_en_de
  - override /data: wmt14_distilled
