"""Makes a corpus's tokenizer: learned from its text, or from the user's codes."""

import re
from itertools import islice

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.terminal import say
from nat_lightning.data.cleaning import Cleaner, in_blocks
from nat_lightning.data.settings import DataSettings
from nat_lightning.data.splits import Corpus
from nat_lightning.text.languages import base_language, is_unspaced
from nat_lightning.text.listed_pieces import (
    CONTINUES,
    WORD_START,
    ListedPieces,
    Merges,
    Segmenter,
    join_pieces,
    piece_marker,
    read_codes,
    split_at_spaces,
)
from nat_lightning.text.sentence_pieces import SentencePieces
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.words import WordRules

# Subwords are learned from an even sample of at most this many pairs. All of IWSLT14 fits.
SAMPLE_PAIRS = 200_000
_CASE_PAIRS = 50_000


def make_tokenizer(corpus: Corpus, settings: DataSettings, pair_count: int) -> Tokenizer:
    """Make the tokenizer for a corpus of `pair_count` training pairs.

    A listed vocabulary comes back open: it fills as the training text is encoded.
    """
    form = corpus.train.form
    codes = read_codes(corpus.codes) if corpus.codes else None
    head = list(islice(corpus.train, 5000))
    marker = WORD_START if isinstance(codes, Segmenter) else CONTINUES
    if form == "segmented":
        seen = piece_marker([line for pair in head for line in pair if line.strip()])
        if codes is not None and seen not in (None, marker):
            raise UserError(
                f"{corpus.codes} writes {marker} pieces, but the text has {seen} pieces."
            )
        marker = seen or marker
    is_listed = form == "segmented" or codes is not None or settings.tokenizer == "bpe"
    is_learned = form != "segmented" and codes is None
    rules = WordRules(
        *settings.languages,
        moses=form == "tokenized" or (is_listed and marker == CONTINUES),
        lowercase=settings.lowercase,
        romanian=settings.romanian,
        robust=settings.robust and form == "raw" and is_learned,
        # It is set only where it matters, so that other tokenizers are stored as before.
        knows_languages=any(
            base_language(tag) != tag or is_unspaced(tag) for tag in settings.languages
        ),
    )
    if form != "raw":
        sides = ([join_pieces(line, marker) for line in side] for side in zip(*head, strict=True))
        rules = rules.as_seen_in(*sides)
        if settings.lowercase and not rules.lowercase:
            warn(f"data.lowercase does not apply to {form} text, and this corpus has capitals.")
        if settings.romanian not in ("comma", rules.romanian):
            warn(f"data.romanian does not apply to {form} text, which keeps its own spelling.")
    if not is_learned:
        return Tokenizer(rules, ListedPieces(marker, codes))

    say("Learning subwords")
    stride = -(-pair_count // SAMPLE_PAIRS)
    clean = Cleaner(settings, rules, form, corpus.valid_every)
    blocks = in_blocks(islice(corpus.train, 0, None, stride), 10_000)
    lines = [line for block in blocks for pair in clean(block) for line in pair]
    if not lines:
        raise UserError(f"{corpus.train.name} has no usable pair: {clean.describe_dropped()}.")
    if is_listed:
        words = (word for line in lines for word in split_at_spaces(line))
        if rules.robust:  # no merge is spent on digits, which are always cut apart
            words = (part for word in words for part in re.findall(r"\D+", word))
        merges = Merges.learn(words, settings.vocab_size)
        return Tokenizer(rules, ListedPieces(marker, merges, robust=rules.robust))
    size, coverage = settings.vocab_size, settings.character_coverage
    return Tokenizer(rules, SentencePieces.learn(lines, size, coverage, rules.robust))


def learn_cases(tokenizer: Tokenizer, corpus: Corpus, pair_count: int) -> Tokenizer:
    """Teach a new tokenizer the usual case of source words. Its vocabulary must be complete."""
    if not tokenizer.rules.robust or tokenizer.rules.lowercase:
        return tokenizer
    sample = islice(corpus.train, 0, None, -(-pair_count // _CASE_PAIRS))
    return tokenizer.with_cases_of(source for source, _ in sample)
