layer_bleu:
  _target_: nat_lightning.training.callbacks.LayerBleu
  iterations: [2]           # as well as T=1
glance_probe:
  _target_: nat_lightning.training.callbacks.GlanceProbe
  ratios: [0, 0.1, 0.3, 0.5, 0.7]
  sentences: 100
samples:
  _target_: nat_lightning.training.callbacks.Samples
  sentences: 4
  iterations: 4
