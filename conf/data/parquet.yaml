# Local Parquet files, named as on the Hugging Face Hub or simply by split.
name: parquet
layouts:
  - train: "train*.parquet|data/train*.parquet|{src}-{tgt}/train*.parquet|{tgt}-{src}/train*.parquet"
    valid: "val*.parquet|data/val*.parquet|{src}-{tgt}/val*.parquet|{tgt}-{src}/val*.parquet"
    test: "test*.parquet|data/test*.parquet|{src}-{tgt}/test*.parquet|{tgt}-{src}/test*.parquet"
