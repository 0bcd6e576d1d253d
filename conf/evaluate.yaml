defaults:
  - shared/hydra
  - shared/decode
  - _self_

run: ???                    # a run folder or a model folder
run_dir: runs/evaluate_${now:%Y-%m-%d_%H-%M-%S}
split: test                 # valid, test or both in a list
source: null                # with reference, another test set
reference: null
text: null                  # tokenized, if those two files are; subwords are recognised
convention: null            # of the headline BLEU: sacrebleu, tokenized or compound
ter: true
reranker: null              # an autoregressive model to choose among length candidates
device: auto
precision: fp32
batch_tokens: null

hydra:
  help:
    header: |
      nat-evaluate: score a model. Lists under decode make a grid.

        nat-evaluate run=DIR run_dir=OUT 'decode.iterations=[1,2,4,10]' 'decode.length_beam=[1,3]'
        nat-evaluate run=DIR run_dir=OUT source=FILE reference=FILE decode.layers=all
