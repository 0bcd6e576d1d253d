# CMLMC (Huang, Pérez and Volkovs 2022).
replace_ratio: 0.3          # of the visible tokens, by the model's own first predictions
network:
  fused_positions: true
  causal_attention: true
objective:
  _target_: nat_lightning.objectives.correction.CorrectingObjective
  reveal:
    _target_: nat_lightning.objectives.reveal.RevealUniform
  replace_ratio: ${model.replace_ratio}
  length_weight: 0.1
decoding:
  iterations: 10
  kept_scores: rewrite
trained_for:
  iterations: true
reported:
  iterations: [1, 2, 4, 10]
  length_beam: [1, 3]
