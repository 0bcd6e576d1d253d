defaults:
  - shared/hydra
  - nat_schema/benchmark
  - _self_
  - size: iwslt             # of untrained models
  - data: null              # gives untrained models their tokenizer and sentences
  - nat_schema/decode       # last, so that a corpus's grid for training does not apply
