# @package _global_
# Jobs side by side on this machine, sharing its cores. Needs the `launchers` extra.
defaults:
  - override /hydra/launcher: joblib

hydra:
  mode: MULTIRUN
  launcher:
    n_jobs: 2
