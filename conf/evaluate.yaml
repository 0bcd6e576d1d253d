defaults:
  - shared/hydra
  - nat_schema/evaluate
  - _self_
  - logger: wandb
