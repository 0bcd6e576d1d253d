# @package _global_
defaults:
  - override /model: at
