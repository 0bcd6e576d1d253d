# The autoregressive Transformer: the teacher, and the baseline for speed.
defaults:
  - _self_
  - optional /tuned: ${oc.select:tuned_for,none}/at  # here, so that derived models inherit it

network:
  family: autoregressive
objective:
  _target_: nat_lightning.objectives.next_token.NextTokenObjective
decoding:
  beam: 5
  length_penalty: 1.0
