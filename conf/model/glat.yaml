# GLAT (Qian et al. 2021).
defaults: [nat, _self_]

glance_ratio: 0.5
final_glance_ratio: 0.3     # reached linearly at the last update; null keeps it constant
glance_layer: last
objective:
  reveal:
    _target_: nat_lightning.objectives.reveal.Glance
    ratio: ${model.glance_ratio}
    final_ratio: ${model.final_glance_ratio}
    layer: ${model.glance_layer}
