# @package _global_
# Hydra itself writes nothing into a run folder, so a refused command leaves it untouched.
# nat-train writes .hydra/ once the run has started.
hydra:
  run:
    dir: .
  sweep:
    subdir: .
  output_subdir: null
  job:
    name: nat-lightning     # as SLURM lists it
    chdir: false
  job_logging: {version: 1, root: null, disable_existing_loggers: false}
  hydra_logging: {root: null}
