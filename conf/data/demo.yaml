# @package _global_
# A seeded grammar in which each sentence has twelve right translations.
defaults: [toy, _self_]

data:
  name: demo
  layouts:
    - {train: "demo:train", valid: "demo:valid", test: "demo:test"}
