run_dir: /tmp/tmpfyav0qsq/run
seed: 1
init_from: null
prefix: null
language_codes: null
callbacks: {}
published: null
model:
  name: layerglat
  dropout: 0
  trim_output: true
  objective:
    label_smoothing: 0.1
    _target_: nat_lightning.objectives.masked.MaskedObjective
    reveal:
      _target_: nat_lightning.objectives.reveal.Glance
      ratio: 0.5
      final_ratio: null
      layer: random
    supervise: all
    length_weight: 0.1
  decoding:
    remove_repeats: true
  network:
    family: parallel
    feedback: held
    pre_norm: true
    rotary: true
    soft_copy: true
    residual_fusion: true
  trained_for:
    iterations: 0.5
    early_exit: true
  reported:
    iterations:
    - 1
    - 2
    - 4
    - 10
    length_beam:
    - 1
    - 3
  glance_ratio: 0.5
  final_glance_ratio: null
  glance_layer: random
data:
  name: text
  src: de
  tgt: en
  dir: /tmp/tmpfyav0qsq/corpus
  train: null
  valid: null
  test: null
  text: null
  dataset: null
  subset: null
  fields: null
  encoding: null
  tmx_variables: null
  mirror: null
  distilled: /tmp/tmpfyav0qsq/distilled
  drop_failures: false
  tokenizer: sentencepiece
  vocab_size: 100
  character_coverage: 1.0
  codes: null
  lowercase: false
  romanian: comma
  robust: true
  augment:
    upper_case: null
    title_case: null
    no_full_stop: null
    copy: null
  max_length: 256
  max_words: null
  max_ratio: null
  convention: null
  tokens_per_update: 400
  length_buckets: 2
  micro_batch_tokens: 4096
  cache_dir: /tmp/tmpfyav0qsq/cache
  layouts:
  - train: train.{lang}|train.{src}-{tgt}.{lang}|train.{tgt}-{src}.{lang}
    valid: valid.{lang}|val.{lang}|dev.{lang}|valid.{src}-{tgt}.{lang}|valid.{tgt}-{src}.{lang}
    test: test.{lang}|test.{src}-{tgt}.{lang}|test.{tgt}-{src}.{lang}
    codes: code|codes|bpe.codes|bpecodes
  where_to_get: null
optim:
  lr: 0.03
  weight_decay: 0.01
  betas:
  - 0.9
  - 0.98
  muon_lr: 0.03
  muon_weight_decay: 0.1
  clip_norm: 1.0
  schedule: linear
  warmup_steps: 100
  decay_fraction: 0.7
trainer:
  max_steps: 100
  max_epochs: null
  max_time: null
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: fp32
  compile: false
  validate_every: 100
  diagnose_every: null
  closing_validations: 0
  save_every: null
  log_every: 25
  keep_best: 5
  best_by: null
  patience: null
  fast_dev_run: null
  profiler: null
logger:
  wandb: false
  tensorboard: false
  mode: auto
  project: nat-lightning
  entity: null
  group: null
  log_model: false
evaluate:
  splits:
  - test
  ter: false
  metrics: []
decode:
  iterations:
  - 1
  - 2
  - 4
  - 10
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
size:
  width: 8
  ffn_width: 16
  heads: 2
  encoder_layers: 1
  decoder_layers: 2
