defaults:
  - shared/hydra
  - nat_schema/train
  - _self_
  - trainer: default
  - size: small             # before the model, whose tuning may change its depth
  - model: layerglat
  - optim: muon
  - recipe: fast
  - data: toy
  - callbacks: default
  - logger: wandb
  - optional tuned_for: null  # the folder of tuned/ that models read; an experiment sets it
  - experiment: null
  - optional tuned: ${experiment}/${model}
  - depth: null
  - sweep: null
  - optional budget: ${experiment}/${sweep}
  - system: null
  - launcher: null

decode:                     # the grid evaluated after training
  iterations: ${model.reported.iterations}
