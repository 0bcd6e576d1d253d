# Vanilla NAT (Gu et al. 2018, without fertilities).
objective:
  _target_: nat_lightning.objectives.masked.MaskedObjective
  reveal:
    _target_: nat_lightning.objectives.reveal.RevealNothing
  supervise: last
  length_weight: 0.1
