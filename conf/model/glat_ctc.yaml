# GLAT+CTC (Qian et al. 2021).
defaults: [ctc, _self_]

glance_ratio: 0.5
final_glance_ratio: 0.3     # reached linearly at the last update; null keeps it constant
glance_layer: last
objective:
  glance:
    _target_: nat_lightning.objectives.reveal.Glance
    ratio: ${model.glance_ratio}
    final_ratio: ${model.final_glance_ratio}
    layer: ${model.glance_layer}
  label_smoothing: 0.1
