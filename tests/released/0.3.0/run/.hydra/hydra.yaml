hydra:
  run:
    dir: .
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}
    subdir: .
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: ${hydra.job.name}
    header: '${hydra.help.app_name} is powered by Hydra.

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: '${hydra.help.header}

      == Configuration groups ==

      Compose your configuration from those groups (group=option)


      $APP_CONFIG_GROUPS


      == Config ==

      Override anything in the config (foo.bar=value)


      $CONFIG


      ${hydra.help.footer}

      '
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][HYDRA] %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
    root: null
    loggers:
      logging_example:
        level: DEBUG
    disable_existing_loggers: false
  job_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][%(name)s][%(levelname)s] - %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
      file:
        class: logging.FileHandler
        formatter: simple
        filename: ${hydra.runtime.output_dir}/${hydra.job.name}.log
    root: null
    disable_existing_loggers: false
  env: {}
  mode: RUN
  searchpath: []
  callbacks: {}
  output_subdir: null
  overrides:
    hydra:
    - hydra.mode=RUN
    task:
    - data=text
    - ++data.dir=corpus
    - ++data.src=de
    - ++data.tgt=en
    - ++data.vocab_size=100
    - ++size.width=8
    - ++size.ffn_width=16
    - ++size.heads=2
    - ++size.encoder_layers=1
    - ++size.decoder_layers=2
    - ++model.dropout=0
    - ++data.tokens_per_update=400
    - ++optim.lr=0.03
    - ++optim.muon_lr=0.03
    - ++trainer.max_steps=100
    - ++trainer.validate_every=100
    - ++trainer.closing_validations=0
    - ++trainer.precision=fp32
    - ++trainer.accelerator=cpu
    - logger=csv
    - callbacks=none
    - ++evaluate.splits=[test]
    - ++data.distilled=distilled
    - ++data.cache_dir=cache
    - run_dir=run
  job:
    name: nat-lightning
    chdir: false
    override_dirname: ++data.cache_dir=cache,++data.dir=corpus,++data.distilled=distilled,++data.src=de,++data.tgt=en,++data.tokens_per_update=400,++data.vocab_size=100,++evaluate.splits=[test],++model.dropout=0,++optim.lr=0.03,++optim.muon_lr=0.03,++size.decoder_layers=2,++size.encoder_layers=1,++size.ffn_width=16,++size.heads=2,++size.width=8,++trainer.accelerator=cpu,++trainer.closing_validations=0,++trainer.max_steps=100,++trainer.precision=fp32,++trainer.validate_every=100,callbacks=none,data=text,logger=csv,run_dir=run
    id: ???
    num: ???
    config_name: train
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /tmp/tmpfyav0qsq
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: nat_lightning.conf
      schema: pkg
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: /tmp/tmpfyav0qsq
    choices:
      launcher: null
      system: null
      sweep: null
      depth: null
      experiment: null
      tuned_for: null
      logger: csv
      callbacks: none
      data: text
      recipe: fast
      optim: muon
      model: layerglat
      size: small
      trainer: default
      budget: None/None
      tuned: None/layerglat
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: default
      hydra/hydra_logging: default
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
