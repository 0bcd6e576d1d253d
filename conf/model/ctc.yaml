# CTC (Libovický and Helcl 2018). With layer_wise=true and mixed_ratio=0.3 it is CTC+DSLP.
defaults:
  - _self_
  - optional /tuned: ${oc.select:tuned_for,none}/ctc  # here, so that derived models inherit it

upsample: 2                 # frames for each source token
layer_wise: false           # every layer predicts, is scored, and feeds the next
mixed_ratio: 0.0
bigram_share: 0.0           # the last part of the run, which raises bigram F1 in place of likelihood
network:
  family: ctc
  upsample: ${model.upsample}
  feedback: ${nat.if:${model.layer_wise},predictions,none}
objective:
  _target_: nat_lightning.objectives.ctc.CtcObjective
  supervise: ${nat.if:${model.layer_wise},all,last}
  mixed_ratio: ${model.mixed_ratio}
  bigram_share: ${model.bigram_share}
  label_smoothing: 0.0
trained_for:
  early_exit: ${model.layer_wise}
