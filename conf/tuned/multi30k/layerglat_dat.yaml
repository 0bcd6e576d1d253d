# @package _global_
# The shape and the updates of dat. Scoring every layer makes each update a quarter slower.
defaults: [/tuned/multi30k/dat, _self_]
