# Local Parquet files, named as on the Hugging Face Hub or simply by split.
name: parquet
layouts:
  - train: "data/train*.parquet|{src}-{tgt}/train*.parquet|{tgt}-{src}/train*.parquet"
    valid: "data/val*.parquet|{src}-{tgt}/val*.parquet|{tgt}-{src}/val*.parquet"
    test: "data/test*.parquet|{src}-{tgt}/test*.parquet|{tgt}-{src}/test*.parquet"
