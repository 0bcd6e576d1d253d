# DisCo (Kasai et al. 2020).
network:
  family: disco
objective:
  _target_: nat_lightning.objectives.disco.DiscoObjective
  length_weight: 0.1
decoding:
  iterations: 10            # at most: a sentence stops when it has converged
trained_for:
  iterations: true
reported:
  iterations: [1, 2, 4, 10]
  length_beam: [1, 5]
