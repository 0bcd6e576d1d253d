# GLAT+DSLP (Huang et al. 2022).
defaults: [glat, _self_]

network:
  feedback: predictions
objective:
  supervise: all
trained_for:
  early_exit: true
