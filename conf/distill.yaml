defaults:
  - shared/hydra
  - shared/data
  - _self_
  - size: null
  - data: null              # by default, the corpus that the teacher was trained on
  - shared/decode           # last, so that a corpus's grid for training does not apply

teacher: ???                # a run or model folder, or a Hugging Face model's name or folder
run_dir: ???
shard: 0                    # this process's share, from 0
shards: 1
chunk_lines: 2000           # the most work that a kill can lose
device: auto
precision: auto
batch_tokens: null
prefix: null                # put before each source for a Hugging Face teacher; T5's is automatic
language_codes: null        # a multilingual Hugging Face teacher's own, as [deu_Latn,eng_Latn]

hydra:
  help:
    header: |
      nat-distill: translate a training source with beam 5. Rerunning a command resumes it.

        nat-distill teacher=DIR run_dir=OUT
        nat-distill teacher=google-t5/t5-small data=multi30k data.src=en data.tgt=de run_dir=OUT

      Then train a student with data.distilled=OUT.
