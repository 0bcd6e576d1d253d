"""The ids that every vocabulary reserves."""

PAD, BOS, EOS, MASK, UNK = range(5)

# Ids below this one structure a sequence, and are never predicted as its content.
FIRST_CONTENT_ID = UNK

# CTC's frame without a token. No text holds it, and as an input it says "nothing known here".
BLANK = MASK
