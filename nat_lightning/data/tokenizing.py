"""Cleans and tokenises training pairs, and makes the tokenizer that encodes them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.terminal import say
from nat_lightning.data.distilled import Distillation
from nat_lightning.data.failures import teachers_failure
from nat_lightning.data.formats.source import Pair
from nat_lightning.data.settings import DataSettings
from nat_lightning.data.splits import Corpus, Split
from nat_lightning.text.languages import base_language, count_words, is_unspaced
from nat_lightning.text.lines import in_blocks
from nat_lightning.text.listed_pieces import (
    CONTINUES,
    WORD_START,
    ListedPieces,
    Merges,
    Segmenter,
    join_pieces,
    piece_marker,
    read_codes,
    require_own_codes,
    split_at_spaces,
    words_in_pieces,
)
from nat_lightning.text.normalization import remove_invisible
from nat_lightning.text.sentence_pieces import SentencePieces
from nat_lightning.text.sentences import MAX_CHARACTERS
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.words import JOINT, LOOSE_MARK, SIDES, Side, WordRules

# Subwords are learned from an even sample of at most this many pairs. All of IWSLT14 fits.
SAMPLE_PAIRS = 200_000
_CHECKED_PAIRS = 10_000


@dataclass
class Cleaner:
    """Tokenises and filters blocks of pairs, and counts what it drops, by reason."""

    settings: DataSettings
    rules: WordRules
    form: str
    valid_every: int | None
    dropped: Counter[str] = field(default_factory=Counter)
    held_out: list[Pair] = field(default_factory=list)  # as they were read
    passed: int = 0

    def __call__(self, pairs: list[Pair], distilled: list[str] | None = None) -> list[Pair]:
        """Return the pairs to train on, tokenised, with the `distilled` targets if given.

        The corpus's own filters and its validation pairs go by the human targets.
        """
        sources = self._words([source for source, _ in pairs], "source")
        targets = self._words([target for _, target in pairs], "target")
        outputs = targets if distilled is None else distilled
        kept, is_judged = [], distilled is not None and self.settings.drop_failures
        for pair, source, target, output in zip(pairs, sources, targets, outputs, strict=True):
            if reason := self._reason_to_drop(source, target):
                self.dropped[reason] += 1
                continue
            self.passed += 1
            if self.valid_every and self.passed % self.valid_every == 0:
                self.held_out.append(pair)
            elif is_judged and (failure := teachers_failure(*map(self._plain, (source, output)))):
                self.dropped[failure] += 1
            else:
                kept.append((source, output))
        return kept

    def describe_dropped(self) -> str:
        """Say how many pairs were dropped for each reason."""
        return ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())

    def _words(self, lines: list[str], side: Side) -> Sequence[str]:
        if self.form != "raw":
            return lines
        # A line over the limit is dropped anyway, so the slow steps see only its start.
        lines = [line[: MAX_CHARACTERS + 1] for line in lines]
        if self.settings.robust:
            lines = list(map(remove_invisible, lines))
        return self.rules.tokenize(lines, side)

    def _plain(self, line: str) -> str:
        line = line[:MAX_CHARACTERS].replace(JOINT, "")
        return join_pieces(line, piece_marker([line]) or CONTINUES)

    def _count_words(self, line: str) -> float:
        if self.settings.robust or self.rules.knows_languages:
            return max(1, count_words(line.replace(JOINT, "")))
        return len(line.split())

    def _reason_to_drop(self, source: str, target: str) -> str | None:
        if not source.strip() or not target.strip():
            return "blank"
        if max(len(source), len(target)) > MAX_CHARACTERS:
            return "too long"
        max_words, max_ratio = self.settings.max_words, self.settings.max_ratio
        # Text that arrives tokenised has been through its own recipe's cleaning.
        if self.form == "raw" and (max_words or max_ratio):
            fewer, more = sorted(map(self._count_words, (source, target)))
            if max_words and more > max_words:
                return "too many words"
            if max_ratio and more / fewer > max_ratio:
                return "length ratio"
        return None


def make_tokenizer(
    corpus: Corpus, settings: DataSettings, distillation: Distillation | None = None
) -> Tokenizer:
    """Make the tokenizer for a corpus, from the text that is trained on.

    A listed vocabulary comes back open: it fills as the training text is encoded.
    """
    form = corpus.train.form
    codes = read_codes(corpus.codes) if corpus.codes else None
    head = list(islice(corpus.train, min(5000, corpus.train.count())))
    marker = WORD_START if isinstance(codes, Segmenter) else CONTINUES
    if form == "segmented":
        seen = piece_marker(chain(*head))
        if codes is not None and seen not in (None, marker):
            raise UserError(
                f"{corpus.codes} writes {marker} pieces, but the text has {seen} pieces."
            )
        marker = seen or marker
        if corpus.codes is not None:
            usual = _usual_words(corpus.train, marker)
            require_own_codes(corpus.codes, usual, marker, corpus.train.name)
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
    if rules.robust and rules.moses:
        rules = replace(rules, keeps_spacing=_loses_spacing(rules, corpus.train.sample() + head))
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
    clean = Cleaner(settings, rules, form, corpus.valid_every)
    lines: list[str] = []
    for block in in_blocks(training_sample(corpus.train, distillation, SAMPLE_PAIRS), 10_000):
        targets = (target for _, target in block)
        outputs = list(distillation.for_student(targets, rules)) if distillation else None
        lines += chain(*clean(block, outputs))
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


def training_sample(train: Split, distillation: Distillation | None, most: int) -> Iterator[Pair]:
    """Yield at most so many pairs from all over the training text, with the teacher's targets."""
    if distillation is None:
        return train.thinned(most)
    pairs = zip((source for source, _ in train), distillation.targets(), strict=False)
    step = -(-distillation.all_lines // most)
    return islice(chain(pairs, distillation.extra_pairs()), 0, None, step)


def _usual_words(train: Split, marker: str) -> list[str]:
    """Return the segmented words that a sample has often enough to show how they are cut."""
    lines = (line for pair in train.sample()[:_CHECKED_PAIRS] for line in pair)
    words = Counter(word for line in lines for word in words_in_pieces(line, marker))
    counts = Counter(join_pieces(word, marker) for word in words.elements())
    return [word for word in words if counts[join_pieces(word, marker)] >= 3]


def _loses_spacing(rules: WordRules, pairs: list[Pair]) -> bool:
    """Tell whether any of these pairs comes back from Moses differently with `keeps_spacing`."""
    both = rules, replace(rules, keeps_spacing=True)
    for index, side in enumerate(SIDES):
        marked = (pair[index][:1000] for pair in pairs if LOOSE_MARK.search(pair[index]))
        for line in islice(marked, 200):
            if len({each.detokenize(each.tokenize([line], side)[0], side) for each in both}) > 1:
                return True
    return False
