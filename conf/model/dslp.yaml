# DSLP (Huang et al. 2022).
defaults: [nat, _self_]

mixed_ratio: 0.0            # 0.3 is the paper's mixed training
network:
  feedback: predictions
objective:
  supervise: all
  mixed_ratio: ${model.mixed_ratio}
trained_for:
  early_exit: true
