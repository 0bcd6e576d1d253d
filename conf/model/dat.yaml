# The DA-Transformer (Huang, Zhou, Liu, Li and Huang 2022).
defaults:
  - _self_
  - optional /tuned: ${oc.select:tuned_for,none}/dat  # here, so that derived models inherit it

upsample: 8                 # vertices for each source token
glance_ratio: 0.5
final_glance_ratio: 0.1
bigram_share: 0.0           # the last part of the run, which raises bigram overlap in place of likelihood
bigram_measure: f1          # or FA-DAT's precision times a brevity penalty
network:
  family: dag
  upsample: ${model.upsample}
  max_positions: 1024
objective:
  _target_: nat_lightning.objectives.dag.DagObjective
  glance:
    _target_: nat_lightning.objectives.reveal.Glance
    ratio: ${model.glance_ratio}
    final_ratio: ${model.final_glance_ratio}
  bigram_share: ${model.bigram_share}
  bigram_measure: ${model.bigram_measure}
  label_smoothing: 0.0
  drawn_pieces: 0           # with 0, training scores the whole vocabulary
decoding:
  path: lookahead
  remove_repeats: true
