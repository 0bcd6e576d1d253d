# @package decode
# null is the model's own default.
iterations: null
length_beam: null
layers: null                # in a grid, all is every layer that the model was trained to exit at
length_candidates: null
kept_scores: null
path: null
blank_penalty: null
remove_repeats: null
beam: null
length_penalty: null
