# CMLM (Ghazvininejad et al. 2019).
defaults: [nat, _self_]

objective:
  reveal:
    _target_: nat_lightning.objectives.reveal.RevealUniform
decoding:
  iterations: 10
  kept_scores: keep
trained_for:
  iterations: true
reported:
  iterations: [1, 2, 4, 10]
  length_beam: [1, 5]
