# A data-bin folder written by fairseq-preprocess.
name: fairseq
layouts:
  - text: segmented
    train: "train.{src}-{tgt}.{lang}.bin|train.{tgt}-{src}.{lang}.bin"
    valid: "valid.{src}-{tgt}.{lang}.bin|valid.{tgt}-{src}.{lang}.bin"
    test: "test.{src}-{tgt}.{lang}.bin|test.{tgt}-{src}.{lang}.bin"
    codes: "code|codes|bpe.codes|bpecodes"
