"""Corpus scores, all equal to sacrebleu's, each with the signature that says how.

Conventions for BLEU:
    sacrebleu  raw text, tokenised by sacrebleu for the target language
    tokenized  text that is already tokenised, split at spaces, unsmoothed, as most NAT papers
    compound   the same with hyphens split off, as WMT14 En-De papers
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import chain, count, pairwise, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.base import Metric
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.metrics.ter import TER

from nat_lightning.base.errors import UserError, warn
from nat_lightning.text.languages import (
    CHINESE,
    HAN_AND_KANA,
    SOUTHEAST_ASIAN,
    base_language,
    is_unspaced,
)

MAX_ORDER = 4
Integers = NDArray[np.int64]


class ReferenceNgrams:
    """The n-grams of one tokenised reference for each sentence.

    An n-gram's key is the number of its first n - 1 words, times the vocabulary's size, plus its
    last word. Its number is that key's rank. The empty n-gram's number is the sentence's, so that
    n-grams match only within their own sentence.
    """

    def __init__(self, references: Sequence[str]) -> None:
        sentences = [line.split() for line in references]
        self._word_ids = dict(zip(dict.fromkeys(chain.from_iterable(sentences)), count()))
        words, owners, remaining, self._lengths = self._flattened(sentences)
        self._tables: list[tuple[Integers, Integers, Integers]] = []  # keys, counts, sentences
        starts, numbers = np.arange(len(words)), owners
        for offset in range(MAX_ORDER):
            fits = remaining[starts] > offset
            starts = starts[fits]
            keys = numbers[fits] * self._base + words[starts + offset]
            keys, first, numbers, counts = np.unique(
                keys, return_index=True, return_inverse=True, return_counts=True
            )
            self._tables.append((keys, counts, owners[starts[first]]))

    @property
    def _base(self) -> int:
        return len(self._word_ids) + 1  # the last id stands for every word that no reference has

    def statistics(self, hypotheses: Sequence[str]) -> Integers:
        """Return sacrebleu's [sentences, 10] counts: two lengths, matched n-grams, all n-grams."""
        words, owners, remaining, lengths = self._flattened([line.split() for line in hypotheses])
        starts, numbers, matched = np.arange(len(words)), owners, []
        for offset, (known, counts, sentences) in enumerate(self._tables):
            fits = remaining[starts] > offset
            starts = starts[fits]
            keys = numbers[fits] * self._base + words[starts + offset]
            numbers = np.searchsorted(known, keys)
            is_known = np.append(known, -1)[numbers] == keys
            starts, numbers = starts[is_known], numbers[is_known]
            clipped = np.minimum(np.bincount(numbers, minlength=len(known)), counts)
            matched.append(np.bincount(sentences, clipped, len(lengths)).astype(np.int64))
        totals = [(lengths - offset).clip(0) for offset in range(MAX_ORDER)]
        return np.stack([lengths, self._lengths, *matched, *totals], axis=1)

    def _flattened(
        self, sentences: list[list[str]]
    ) -> tuple[Integers, Integers, Integers, Integers]:
        """Return each word's id, sentence and distance to its end; and the sentences' lengths."""
        ids = map(self._word_ids.get, chain.from_iterable(sentences), repeat(self._base - 1))
        words, lengths = np.fromiter(ids, np.int64), np.fromiter(map(len, sentences), np.int64)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        return words, owners, lengths.cumsum()[owners] - np.arange(len(words)), lengths


RESAMPLES = 1000
_SEED = 12345  # sacrebleu's own, so that intervals and p-values equal its command's
_INNER_HYPHEN = re.compile(r"(\S)-(\S)")
_SOUTHEAST_ASIAN = re.compile(f"[{SOUTHEAST_ASIAN}]")
_HAN_OR_KANA, _KANA = re.compile(f"[{HAN_AND_KANA}]"), re.compile("[\u3040-\u30ff]")
_NEEDS_MECAB = {"ja": "Japanese", "ko": "Korean"}
# TER tries up to 1,000 shifts, each in time linear in the line: seconds for a line of this length.
MAX_TER_WORDS = 250
# A line's time grows as the product of its two lengths. This is how much a file's lines may
# together exceed that of the longest sentences.
_SENTENCE_WORDS, _TER_BUDGET = 100, 500_000


def split_compounds(line: str) -> str:
    """Split the hyphens within words, as fairseq's `compound_split_bleu.sh` does."""
    return _INNER_HYPHEN.sub(r"\1 ##AT##-##AT## \2", line)


def _scored_language(language: str, references: Sequence[str]) -> str:
    """Return the language, unless the script shows one whose words no space separates."""
    sample = "".join("".join(references[:: len(references) // 100 + 1]).split())
    if is_unspaced(language) or base_language(language) in _NEEDS_MECAB:
        return language
    if len(_SOUTHEAST_ASIAN.findall(sample)) > len(sample) / 2:
        return "th"  # all of those are scored alike
    if (count := len(_HAN_OR_KANA.findall(sample))) > len(sample) / 4:
        return "ja" if len(_KANA.findall(sample)) > count / 10 else "zh"
    return language


def _raw_text_metric(language: str, lowercase: bool) -> BLEU:
    """Make sacrebleu's metric with the tokeniser for `language`. None of them needs a download."""
    code = base_language(language)
    metric = partial(BLEU, lowercase, force=True, references=[[""]])
    if code in _NEEDS_MECAB:
        try:
            return metric(trg_lang=code)
        except RuntimeError:
            warn(
                f"BLEU for {_NEEDS_MECAB[code]} counts characters here (tok:char). For the usual "
                f"scores, of MeCab's words, run: pip install 'sacrebleu[{code}]'"
            )
            return metric(tokenize="char")
    if is_unspaced(language) and code in CHINESE:
        return metric(trg_lang="zh")
    return metric(tokenize="char") if is_unspaced(language) else metric()


class _References:
    """A set of references, tokenised and indexed once for all the outputs scored against it."""

    def __init__(
        self, lines: tuple[str, ...], convention: str, language: str, lowercase: bool
    ) -> None:
        self.language = language
        # A metric has no signature until it has seen references, so each is given a blank one.
        if convention == "sacrebleu":
            self.language = _scored_language(language, lines)
            self.metric = _raw_text_metric(self.language, lowercase)
        else:
            self.metric = BLEU(lowercase, True, "none", "none", references=[[""]])
        self._splits_compounds = convention == "compound"
        self._ngrams = ReferenceNgrams(self._tokenized(lines))

    def statistics(self, hypotheses: Sequence[str]) -> NDArray[Any]:
        return self._ngrams.statistics(self._tokenized(hypotheses))

    def _tokenized(self, lines: Sequence[str]) -> list[str]:
        # The metric's tokeniser remembers recent lines, so an unchanged output costs little.
        split = map(split_compounds, lines) if self._splits_compounds else lines
        return list(map(self.metric._preprocess_segment, split))


_indexed = lru_cache(maxsize=8)(_References)


class CorpusScore(ABC):
    """A score that can be computed for any sample of an output's sentences, and so bootstrapped."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of sentences."""

    @abstractmethod
    def of(self, sentences: NDArray[Any] | slice) -> float:
        """Return the score of these sentences alone."""

    @cached_property
    def score(self) -> float:
        """The score of the whole output."""
        return self.of(slice(None))

    @cached_property
    def resampled(self) -> NDArray[Any]:
        """Scores of bootstrap samples. Systems with equally many lines get the same samples."""
        samples = np.random.default_rng(_SEED).choice(len(self), size=(RESAMPLES, len(self)))
        return np.array([self.of(sample) for sample in samples])

    @property
    def interval(self) -> tuple[float, float]:
        """The central 95% of the bootstrap scores."""
        ordered, tail = np.sort(self.resampled), RESAMPLES // 40
        return float(ordered[tail]), float(ordered[-tail - 1])

    def p_value(self, baseline: "CorpusScore") -> float:
        """Test by paired bootstrap (Koehn 2004) how often chance would give such a difference."""
        if self.score == baseline.score:
            return 1.0  # the test itself would call identical systems significantly different
        differences = np.abs(self.resampled - baseline.resampled)
        as_large = (differences - differences.mean() > abs(self.score - baseline.score)).sum()
        return float((as_large + 1) / (RESAMPLES + 1))


@dataclass(frozen=True)
class Bleu(CorpusScore):
    """The BLEU of one output, with its signature and its bootstrap distribution."""

    hypotheses: Sequence[str]
    references: Sequence[str]
    convention: str = "sacrebleu"
    language: str = ""  # the target's tag
    lowercase: bool = False

    def __post_init__(self) -> None:
        if len(self.hypotheses) != len(self.references) or not self.references:
            raise UserError(f"Cannot score {len(self)} lines against {len(self.references)}.")

    def __len__(self) -> int:
        return len(self.hypotheses)

    @cached_property
    def _references(self) -> _References:
        return _indexed(tuple(self.references), self.convention, self.language, self.lowercase)

    @cached_property
    def _statistics(self) -> NDArray[Any]:
        """[sentences, 10]: two lengths, then matched and total n-grams."""
        return self._references.statistics(self.hypotheses)

    def of(self, sentences: NDArray[Any] | slice) -> float:
        """Return the BLEU of these sentences alone, from 0 to 100."""
        totals = self._statistics[sentences].sum(0).tolist()
        return float(self._references.metric._compute_score_from_stats(totals).score)

    @property
    def signature(self) -> str:
        """Sacrebleu's description of how the score was computed."""
        compound = "|compound:split" if self.convention == "compound" else ""
        return f"{self._references.metric.get_signature()}{compound}"

    @property
    def length_ratio(self) -> float:
        """The output's length over the references'."""
        ours, theirs = self._statistics[:, :2].sum(0)
        return float(ours / max(1, theirs))


def full_scores(bleu: Bleu, ter: bool = True, raw: Bleu | None = None) -> dict[str, Any]:
    """Compute BLEU with its interval, and chrF and TER, on the `raw` form if there is one."""
    scores: dict[str, Any] = {
        "bleu": bleu.score,
        "convention": bleu.convention,
        "signature": bleu.signature,
        "bleu_interval": bleu.interval,
    }
    metrics: dict[str, Metric] = {
        "chrf": CHRF(lowercase=bleu.lowercase),
        "chrf++": CHRF(word_order=2, lowercase=bleu.lowercase),
    }
    text = raw or bleu
    if ter:
        by_character = base_language(text._references.language) in (*CHINESE, "ja")
        metrics["ter"] = TER(normalized=by_character, asian_support=by_character)
        if reason := _reason_against_ter(text, metrics["ter"]):
            warn(f"TER is left out: {reason}.")
            del metrics["ter"]
    label = "" if text.convention == "sacrebleu" else "|text:tokenized"
    for name, metric in metrics.items():
        scores[name] = metric.corpus_score(text.hypotheses, [text.references]).score
        scores[f"{name}_signature"] = f"{metric.get_signature()}{label}"
    return {
        **scores,
        "length_ratio": bleu.length_ratio,
        "repeat_rate": repeat_rate(bleu.hypotheses),
    }


def _reason_against_ter(text: Bleu, metric: Metric) -> str | None:
    if (
        "tok:char" in text.signature
        and base_language(text._references.language) not in _NEEDS_MECAB
    ):
        return "it counts words, and this script does not mark them"
    excess = 0
    for number, pair in enumerate(zip(text.hypotheses, text.references, strict=True), 1):
        if pair[0] == pair[1]:
            continue
        # Only a long reference with a long output gives TER many shifts to try.
        shorter, longer = sorted(len(metric._preprocess_segment(line).split()) for line in pair)
        if shorter * longer > MAX_TER_WORDS**2:
            return (
                f"line {number} has {longer} words, and TER is too slow beyond {MAX_TER_WORDS}. "
                "Put one sentence on each line"
            )
        excess += max(0, shorter * longer - _SENTENCE_WORDS**2)
    if excess > _TER_BUDGET:
        return (
            f"it is too slow for so many lines of over {_SENTENCE_WORDS} words. "
            "Put one sentence on each line"
        )
    return None


def repeat_rate(lines: Sequence[str]) -> float:
    """Return the share of words that repeat the word before them."""
    sentences = [line.split() for line in lines]
    repeats = sum(first == second for words in sentences for first, second in pairwise(words))
    return repeats / max(1, sum(map(len, sentences)))
