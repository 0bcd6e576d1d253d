# The autoregressive Transformer: the teacher, and the baseline for speed.
network:
  family: autoregressive
objective:
  _target_: nat_lightning.objectives.next_token.NextTokenObjective
decoding:
  beam: 5
  length_penalty: 1.0
