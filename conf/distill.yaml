defaults:
  - shared/hydra
  - nat_schema/distill
  - _self_
  - size: null
  - data: null              # by default, the corpus that the teacher was trained on
  - nat_schema/decode       # last, so that a corpus's grid for training does not apply
