name: tsv
layouts:
  - {train: train.tsv, valid: "valid.tsv|val.tsv|dev.tsv|validation.tsv", test: test.tsv}
