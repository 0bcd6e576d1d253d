defaults:
  - shared/hydra
  - shared/data
  - _self_
  - size: iwslt             # of untrained models
  - data: null              # gives untrained models their tokenizer and sentences
  - shared/decode           # last, so that a corpus's grid for training does not apply

run: null                   # run folders, model folders or exports
untrained: null             # model names, with optional encoder-decoder depths: [layerglat,at:12-1]
runtime: [pytorch, int8]    # fp32 and int8: ONNX Runtime if parallel, CTranslate2 if autoregressive
run_dir: runs/benchmark_${now:%Y-%m-%d_%H-%M-%S}
source: null                # by default, the first model's test set
reference: null             # with source, for BLEU
text: null                  # tokenized, if those two files are; subwords are recognised
device: auto
precision: auto             # of PyTorch
compile: false              # torch.compile and, on a GPU, CUDA graphs, for every PyTorch system

protocol:
  sentences: 1000           # timed in batches, and scored
  latency_sentences: 200    # the first of those, timed one at a time
  repeats: 3
  threads: null             # to choose among; by default one, half of them and all
  batch_tokens: [512, 2048, 8192]

hydra:
  help:
    header: |
      nat-benchmark: time models side by side. Lists under decode make a grid, and each model takes
      the settings that it can honour.

        nat-benchmark 'run=[STUDENT,TEACHER]' 'decode.iterations=[1,4]' 'decode.beam=[1,5]'
        nat-benchmark 'untrained=[layerglat,at,at:12-1]' data=multi30k runtime=int8
