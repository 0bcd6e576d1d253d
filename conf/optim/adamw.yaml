lr: 0.0005
weight_decay: 0.01
betas: [0.9, 0.98]
muon_lr: null
muon_weight_decay: 0.0
clip_norm: 10.0
schedule: inverse_sqrt
warmup_steps: 10000
decay_fraction: 0.0
