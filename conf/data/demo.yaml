# @package _global_
# A seeded grammar in which each sentence has twelve right translations.
defaults: [toy, _self_]

data:
  name: demo
  vocab_size: 600           # enough for whole words, so that a trace is easy to read
  layouts:
    - {train: "demo:train", valid: "demo:valid", test: "demo:test"}
