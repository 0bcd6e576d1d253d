# LayerGLAT (Li, Jauregi Unanue and Piccardi 2024).
defaults: [glat, _self_]

glance_ratio: 0.5           # the paper's λ1
final_glance_ratio: null
glance_layer: random        # last is the paper's ablation
network:
  feedback: held
objective:
  supervise: all
trained_for:
  iterations: ${model.glance_ratio}   # true unless 0: without glancing, passes do not help
  early_exit: true
reported:
  iterations: [1, 2, 4, 10]
  length_beam: [1, 3]
