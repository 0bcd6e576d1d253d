model:
  name: layerglat
  dropout: 0
  network:
    family: parallel
    feedback: held
    pre_norm: true
    rotary: true
    soft_copy: true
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
  decoding: {}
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
  trim_output: true
data:
  name: text
  src: de
  tgt: en
  dir: /tmp/tmpx75g0agy/corpus
  train: null
  valid: null
  test: null
  text: null
  dataset: null
  subset: null
  fields: null
  mirror: null
  distilled: /tmp/tmpx75g0agy/distilled
  tokenizer: sentencepiece
  vocab_size: 100
  character_coverage: 1.0
  codes: null
  lowercase: false
  romanian: comma
  max_length: 256
  max_words: null
  max_ratio: null
  convention: null
  tokens_per_update: 400
  micro_batch_tokens: 4096
  cache_dir: /tmp/tmpx75g0agy/cache
  layouts:
  - train: train.{lang}|train.{src}-{tgt}.{lang}|train.{tgt}-{src}.{lang}
    valid: valid.{lang}|val.{lang}|dev.{lang}|valid.{src}-{tgt}.{lang}|valid.{tgt}-{src}.{lang}
    test: test.{lang}|test.{src}-{tgt}.{lang}|test.{tgt}-{src}.{lang}
    codes: code|codes|bpe.codes|bpecodes
  where_to_get: null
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
run_dir: /tmp/tmpx75g0agy/run
seed: 1
init_from: null
evaluate:
  splits:
  - test
  ter: false
published: null
trainer:
  max_steps: 100
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: fp32
  compile: false
  validate_every: 100
  closing_validations: 0
  save_every: null
  log_every: 25
  keep_best: 5
  patience: null
size:
  width: 8
  ffn_width: 16
  heads: 2
  encoder_layers: 1
  decoder_layers: 2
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
callbacks: {}
logger:
  wandb: false
  mode: auto
  project: nat-lightning
  entity: null
  group: null
  log_model: false
