# LayerGLAT over CTC's frames. The combination is ours.
defaults: [glat_ctc, _self_]

layer_wise: true
final_glance_ratio: null
glance_layer: random
network:
  feedback: held
trained_for:
  iterations: ${model.glance_ratio}
reported:
  iterations: [1, 2, 4]
