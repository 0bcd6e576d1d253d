defaults:
  - shared/hydra
  - shared/model
  - shared/data
  - shared/decode
  - _self_
  - trainer: default
  - model: layerglat
  - size: small
  - optim: muon
  - recipe: fast
  - data: toy
  - callbacks: default
  - logger: wandb
  - experiment: null
  - optional tuned: ${experiment}/${model}
  - depth: null
  - sweep: null
  - system: null
  - launcher: null

run_dir: runs/${data.name}-${model.name}
seed: 1
init_from: null             # a run or model folder to fine-tune

decode:                     # the grid evaluated after training
  iterations: ${model.reported.iterations}
evaluate:
  splits: [valid, test]
  ter: false
published: null

hydra:
  help:
    header: |
      nat-train: train a translation model. Rerunning a command resumes it.

        nat-train                                                     # the toy grammar
        nat-train data=text data.dir=DIR data.src=de data.tgt=en      # {train,valid,test}.{de,en}[.gz]
        nat-train experiment=multi30k model=cmlm run_dir=DIR

      Groups, chosen with group=option (shared, trainer and tuned are applied for you):
      $APP_CONFIG_GROUPS
