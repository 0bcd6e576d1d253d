name: jsonl
layouts:
  - {train: train.jsonl, valid: "valid.jsonl|val.jsonl|dev.jsonl|validation.jsonl", test: test.jsonl}
