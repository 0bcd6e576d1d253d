lr: 0.01                    # AdamW, for embeddings, norms, biases and the length classifier
weight_decay: 0.01
betas: [0.9, 0.98]
muon_lr: 0.01               # Muon, for the other matrices
muon_weight_decay: 0.1
clip_norm: 1.0
schedule: linear
warmup_steps: 100           # or a tenth of the run, if that is less
decay_fraction: 0.7         # the last part of the run, over which the rate falls to zero
