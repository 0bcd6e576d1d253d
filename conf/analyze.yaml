defaults:
  - shared/hydra
  - shared/decode
  - _self_
  - logger: wandb

run: ???                    # a run or model folder; a list of them, or a sweep, is compared
run_dir: runs/analyze_${now:%Y-%m-%d_%H-%M-%S}
treebank: null              # CoNLL-U files
examples: null              # JSON lines files
relations: [nsubj, obj, amod, advmod]
language: null              # of those files; by default, from a name like en_gum-ud-dev.conllu
show: null                  # sentences to draw, as "show=['One, two.','Three.']"; by default two
decoder_sentences: 50       # translated, to label the decoder's heads
device: auto
seed: 1
trust_config: false         # let a run's config.yaml import an objective that is not built in

importance:
  sentences: 256            # validation pairs
  normalise: true           # within each attention block

pruning:
  method: null              # gradient or l0
  attention: [encoder, decoder, cross]
  share: 0.3                # of those heads; the point nearest to it is saved as pruned/
  split: test
  random_orders: 3
  step: 0.1                 # gradient: the share removed in each round
  penalties: [0.3]          # l0: one fine-tuning for each
  updates: 200
  rate_factor: 0.1          # of the run's peak learning rates
  gate_lr: 0.1

data:                       # l0: where the run's corpus is, if it has moved
  dir: null
  distilled: null

hydra:
  help:
    header: |
      nat-analyze: label attention heads by position and syntax, rank them and prune them.

        nat-analyze run=DIR run_dir=OUT treebank=FILE.conllu
        nat-analyze 'run=[DIR,DIR]' run_dir=OUT treebank=FILE.conllu      # the comparison tables
        nat-analyze run=DIR run_dir=OUT pruning.method=gradient           # writes OUT/pruned
