# @package _global_
# Figure 2: LayerGLAT by exit layer, beside shallow autoregressive decoders.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      system: layerglat_exits,at_full,at_1_layer,at_2_layers
decode:
  remove_repeats: [null, false]   # the model's default, and as published
