run: run
run_dir: analysis
treebank: null
examples: null
relations:
- nsubj
- obj
- amod
- advmod
language: null
show: Der Hund sieht den Ball.
decoder_sentences: 50
pattern_share: 0.9
device: auto
seed: 1
trust_config: false
importance:
  sentences: 256
  normalise: true
pruning:
  method: gradient
  attention:
  - encoder
  - decoder
  - cross
  share: 0.3
  split: test
  random_orders: 0
  step: 1
  penalties:
  - 0.3
  updates: 200
  rate_factor: 0.1
  gate_lr: 0.1
data:
  dir: null
  distilled: null
logger:
  wandb: false
  tensorboard: false
  mode: auto
  project: nat-lightning
  entity: null
  group: null
  log_model: false
decode:
  iterations: null
  length_beam: null
  layers: null
  length_candidates: null
  kept_scores: null
  path: null
  blank_penalty: null
  remove_repeats: null
  beam: null
  length_penalty: null
  threshold: null
  search: null
