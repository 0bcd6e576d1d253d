"""Random changes to training pairs, which make a model robust to text that its corpus lacks."""

import random
import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nat_lightning.data.prepared import PreparedData
from nat_lightning.data.settings import DataSettings
from nat_lightning.text.casing import upper_case
from nat_lightning.text.languages import UNSPACED_SCRIPTS, is_unspaced
from nat_lightning.text.listed_pieces import CONTINUES, WORD_START
from nat_lightning.text.vocabulary import UNK
from nat_lightning.text.words import Side

_CELLS = 4_000_000  # the pairs of pieces that are counted, which bounds the time and the memory
_LEAST_COUNT, _LEAST_DICE = 3, 0.25
_INSIDE_WORD = re.compile(rf"[^\s{WORD_START}{UNSPACED_SCRIPTS}.,;:!?…()\"«»“”„、。，！？]")  # noqa: RUF001

Ids = list[int]

_DEFAULT_RATES = {"upper_case": 0.07, "title_case": 0.05, "no_full_stop": 0.1, "copy": 0.15}
_FULL_STOPS = {".", "。", "।", "\u06d4", "።"}  # also Chinese, Hindi, Urdu and Amharic
_SPAN_SIZES = (1, 2, 2, 3, 3, 4, 4, 4, 4, 5, 5, 6)
_SYMBOLS = "§©®°±×→★✓€£¥#&+=*"
_EMOJI = range(0x1F300, 0x1F650)


class Lexicon:
    """Knows each source piece's likeliest translation, by the Dice coefficient."""

    def __init__(self, data: PreparedData) -> None:
        pieces = data.tokenizer.pieces
        # Two neighbours are one word if the first can be continued and the second can continue.
        is_marked_at_end = any(piece.endswith(CONTINUES) for piece in pieces) and not any(
            piece.startswith(WORD_START) for piece in pieces
        )
        self._goes_on = [piece.endswith(CONTINUES) or not is_marked_at_end for piece in pieces]
        self._continues = [is_marked_at_end or bool(_INSIDE_WORD.match(piece)) for piece in pieces]
        has_letters = np.array([p.strip(f"{WORD_START}@")[:1].isalpha() for p in pieces])
        self._translations = _best_translations(data, has_letters)

    def aligned_words(
        self, source: Sequence[int], target: Sequence[int]
    ) -> list[tuple[range, range]]:
        """Find the positions of words that translate each other. A word goes by its first piece."""
        translations = self._single_words(target)
        best: dict[int, tuple[float, range]] = {}
        for piece, word in self._single_words(source).items():
            translation, dice = self._translations.get(piece, (-1, 0.0))
            if translation in translations and dice > best.get(translation, (0.0,))[0]:
                best[translation] = dice, word
        return [(word, translations[piece]) for piece, (_, word) in best.items()]

    def _single_words(self, ids: Sequence[int]) -> dict[int, range]:
        """Map first pieces to their words, leaving out those that start more than one."""
        starts = [0] + [
            position
            for position, (before, piece) in enumerate(pairwise(ids), 1)
            if not (self._goes_on[before] and self._continues[piece])
        ]
        counts = Counter(ids[start] for start in starts)
        words = pairwise([*starts, len(ids)])
        return {ids[start]: range(start, end) for start, end in words if counts[ids[start]] == 1}


def _best_translations(data: PreparedData, is_counted: np.ndarray) -> dict[int, tuple[int, float]]:
    """Dice = 2 x pairs with both pieces / (pairs with the one + pairs with the other)."""
    size, lengths = len(is_counted), data.sources.lengths.astype(np.int64)
    stride = -(-int(lengths @ data.targets.lengths) // _CELLS)
    source_counts, target_counts, cells = np.zeros(size), np.zeros(size), []
    for index in range(0, len(lengths), stride):
        source, target = (
            np.fromiter({*ids[is_counted[ids]].tolist()}, np.int64)
            for ids in (data.sources[index], data.targets[index])
        )
        source_counts[source] += 1
        target_counts[target] += 1
        cells.append(np.add.outer(source * size, target).ravel())
    codes, counts = np.unique(np.concatenate(cells), return_counts=True)
    sources, targets = np.divmod(codes, size)
    dice = 2 * counts / (source_counts[sources] + target_counts[targets])
    kept = np.flatnonzero((counts >= _LEAST_COUNT) & (dice >= _LEAST_DICE))
    kept = kept[np.argsort(dice[kept], kind="stable")]  # the best comes last, and so stays
    return {int(sources[i]): (int(targets[i]), float(dice[i])) for i in kept}


def random_span(size: int, rng: random.Random) -> str:
    """Make text that any translation copies, of about `size` tokens. Most are whole numbers."""
    digits = [rng.choice("123456789")]
    while len(digits) < size:
        # Parallel decoders find a doubled digit the hardest, so they get more than chance gives.
        digits.append(digits[-1] if rng.random() < 0.1 else rng.choice(string.digits))
    number = "".join(digits)
    if rng.random() < 0.88:
        return number
    if size == 4:
        return chr(rng.choice(_EMOJI))  # four bytes
    if size < 3:
        return rng.choice(_SYMBOLS)
    if rng.random() < 0.5:
        return f"{number[: size // 2]}{rng.choice('-/:')}{number[size // 2 + 1 :]}"
    return rng.choice(string.ascii_uppercase) + number[1:]


class Augmenter:
    """Varies the case and the final full stop of pairs, and adds spans for a model to copy."""

    def __init__(self, data: PreparedData, rates: dict[str, float], max_length: int) -> None:
        self._data, self._tokenizer = data, data.tokenizer
        self._rates, self._max_length = rates, max_length
        pieces = self._tokenizer.pieces
        self._full_stops = {i for i, piece in enumerate(pieces) if piece.strip("▁") in _FULL_STOPS}

    @classmethod
    def of(cls, data: PreparedData, settings: DataSettings) -> "Augmenter | None":
        """Make the augmenter that `settings` ask for, or None if every rate is zero."""
        by_default = settings.robust and data.report["train"]["text"] == "raw"
        rates = {
            name: _DEFAULT_RATES[name] * by_default if rate is None else rate
            for name, rate in asdict(settings.augment).items()
        }
        return cls(data, rates, settings.max_length) if any(rates.values()) else None

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self._data)

    def span_sizes(self, pairs: int, rng: np.random.Generator) -> NDArray[Any]:
        """Draw the size of each pair's span for one epoch, with 0 for no span.

        Sizes are drawn ahead, so that pairs can be batched by the length that they will have.
        """
        sizes = rng.choice(np.array(_SPAN_SIZES, np.int8), pairs)
        return np.asarray(sizes * (rng.random(pairs) < self._rates["copy"]))

    def __call__(self, index: int, span_size: int, rng: random.Random) -> tuple[Ids, Ids] | None:
        """Return the changed ids of training pair `index`, or None if it stays as it is."""
        case, drops_stop = rng.random(), rng.random() < self._rates["no_full_stop"]
        changes_case = case < self._rates["upper_case"] + self._rates["title_case"]
        if not (span_size or drops_stop or changes_case):
            return None
        source, target = self._data.sources[index].tolist(), self._data.targets[index].tolist()
        if span_size:
            source, target = self._with_span(source, target, random_span(span_size, rng), rng)
        if drops_stop and all(self._ends_in_one_stop(ids) for ids in (source, target)):
            source, target = source[:-1], target[:-1]
        if changes_case:
            source = self._recased(source, in_capitals=case < self._rates["upper_case"])
        return (source, target) if max(len(source), len(target)) <= self._max_length else None

    def _ends_in_one_stop(self, ids: Sequence[int]) -> bool:
        return len(ids) > 1 and ids[-1] in self._full_stops and ids[-2] not in self._full_stops

    def _recased(self, source: Ids, in_capitals: bool) -> Ids:
        """Change the source's case, and read it back as translation would.

        So the model sees the truecaser's mistakes. The target stays, since translation puts the
        capitals back itself.
        """
        tokenizer = self._tokenizer
        if UNK in source or not tokenizer.subwords.can_segment:
            return source
        text = tokenizer.rules.detokenize(tokenizer.decode(source, "tokenized"), "source")
        if in_capitals:
            changed = upper_case(text, tokenizer.rules.source_language)
        else:
            changed = " ".join(word[:1].upper() + word[1:] for word in text.split(" "))
        ordinary = tokenizer.ordinary_case(changed)
        # If the truecaser leaves the line alone, no capitals are put back, so the pair is kept.
        return source if ordinary in (changed, text) else tokenizer.encode([ordinary])[0]

    def _with_span(
        self, source: Ids, target: Ids, span: str, rng: random.Random
    ) -> tuple[Ids, Ids]:
        """Put `span` after a word and after its translation, or in place of both."""
        words = self._lexicon.aligned_words(source, target)
        if not words or not self._tokenizer.subwords.can_segment:
            return source, target
        source_span, target_span = self._encode(span, "source"), self._encode(span, "target")
        if UNK in source_span + target_span or max(target_span) >= self._data.output_size:
            return source, target
        word, translation = rng.choice(words)
        start, target_start = word.stop, translation.stop
        if rng.random() < 0.35:
            start, target_start = word.start, translation.start
        return (
            source[:start] + source_span + source[word.stop :],
            target[:target_start] + target_span + target[translation.stop :],
        )

    def _encode(self, span: str, side: Side) -> Ids:
        ids = self._tokenizer.encode([span], side)[0]
        starts_with_space = self._tokenizer.pieces[ids[0]] == "▁"
        return ids[starts_with_space and is_unspaced(self._tokenizer.rules.language(side)) :]
