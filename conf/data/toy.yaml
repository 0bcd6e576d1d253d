# @package _global_
# A seeded grammar, learned in about two minutes.
defaults:
  - override /size: tiny

data:
  name: toy
  src: de
  tgt: en
  layouts:
    - {train: "toy:train", valid: "toy:valid", test: "toy:test"}
  vocab_size: 400
  robust: false
  max_length: 64
  tokens_per_update: 768
  length_buckets: 1         # a second pass costs a tiny model too much
model:
  dropout: 0.0
trainer:
  max_steps: 900
decode:
  layers: all
evaluate:
  splits: [test]
