"""Corpus scores, all computed by sacrebleu, each with the signature that says how.

Conventions for BLEU:
    sacrebleu  raw text, tokenised by sacrebleu for the target language
    tokenized  text that is already tokenised, split at spaces, unsmoothed, as most NAT papers
    compound   the same with hyphens split off, as WMT14 En-De papers
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.base import Metric
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.metrics.ter import TER

from nat_lightning.errors import UserError

RESAMPLES = 1000
_SEED = 12345  # sacrebleu's own, so that intervals and p-values equal its command's
_INNER_HYPHEN = re.compile(r"(\S)-(\S)")
_SHORT_CODES = {"zho": "zh", "cmn": "zh", "jpn": "ja", "kor": "ko"}  # those with own tokenizers
_UNSPACED_LANGUAGES = ("zh", "ja")


def split_compounds(line: str) -> str:
    return _INNER_HYPHEN.sub(r"\1 ##AT##-##AT## \2", line)


@dataclass(frozen=True)
class Bleu:
    hypotheses: Sequence[str]
    references: Sequence[str]
    convention: str = "sacrebleu"
    language: str = ""
    lowercase: bool = False

    def __post_init__(self) -> None:
        _require_aligned(self.hypotheses, self.references)
        code = re.split("[-_]", self.language.lower())[0]
        object.__setattr__(self, "language", _SHORT_CODES.get(code, code))

    @cached_property
    def _metric(self) -> BLEU:
        if self.convention != "sacrebleu":
            return BLEU(self.lowercase, force=True, tokenize="none", smooth_method="none")
        try:
            return BLEU(self.lowercase, force=True, trg_lang=self.language)
        except RuntimeError as fault:  # Japanese and Korean need sacrebleu's own extras
            raise UserError(" ".join(str(fault).split())) from None

    @cached_property
    def _statistics(self) -> NDArray[Any]:
        """[sentences, 10]: two lengths, then matched and total n-grams."""
        hypotheses, references = self.hypotheses, self.references
        if self.convention == "compound":
            hypotheses, references = ([*map(split_compounds, s)] for s in (hypotheses, references))
        return np.array(self._metric._extract_corpus_statistics(hypotheses, [references]))

    def of(self, sentences: NDArray[Any] | slice) -> float:
        """The BLEU of these sentences alone."""
        totals = self._statistics[sentences].sum(0).tolist()
        return float(self._metric._compute_score_from_stats(totals).score)

    @cached_property
    def score(self) -> float:
        return self.of(slice(None))

    @property
    def signature(self) -> str:
        self.score  # noqa: B018 - sacrebleu has no signature until it has scored
        compound = "|compound:split" if self.convention == "compound" else ""
        return f"{self._metric.get_signature()}{compound}"

    @property
    def length_ratio(self) -> float:
        ours, theirs = self._statistics[:, :2].sum(0)
        return float(ours / max(1, theirs))

    @cached_property
    def resampled(self) -> NDArray[Any]:
        """Scores of bootstrap samples. Systems with equally many lines get the same samples."""
        count = len(self.hypotheses)
        samples = np.random.default_rng(_SEED).choice(count, size=(RESAMPLES, count))
        return np.array([self.of(sample) for sample in samples])

    @property
    def interval(self) -> tuple[float, float]:
        """The central 95% of the bootstrap scores."""
        ordered, tail = np.sort(self.resampled), RESAMPLES // 40
        return float(ordered[tail]), float(ordered[-tail - 1])


def p_value(system: Sequence[Bleu], baseline: Sequence[Bleu]) -> float:
    """Paired bootstrap (Koehn 2004): how often the choice of sentences gives such a difference.

    Each side is one run, or the mean of several seeds.
    """
    ours, theirs = (np.mean([run.score for run in side]) for side in (system, baseline))
    if ours == theirs:
        return 1.0  # the test itself would call identical systems significantly different
    samples = [np.mean([run.resampled for run in side], 0) for side in (system, baseline)]
    differences = np.abs(samples[0] - samples[1])
    as_large = (differences - differences.mean() > abs(ours - theirs)).sum()
    return float((as_large + 1) / (RESAMPLES + 1))


def full_scores(bleu: Bleu, ter: bool = True, raw: Bleu | None = None) -> dict[str, Any]:
    """BLEU with its interval, and the other measures, which prefer the output as `raw` text."""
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
    if ter:
        unspaced = bleu.language in _UNSPACED_LANGUAGES
        metrics["ter"] = TER(normalized=unspaced, asian_support=unspaced)
    text = raw or bleu
    label = "" if text.convention == "sacrebleu" else "|text:tokenized"
    for name, metric in metrics.items():
        scores[name] = metric.corpus_score(text.hypotheses, [text.references]).score
        scores[f"{name}_signature"] = f"{metric.get_signature()}{label}"
    return {
        **scores,
        "length_ratio": bleu.length_ratio,
        "repeat_rate": repeat_rate(bleu.hypotheses),
    }


def repeat_rate(lines: Sequence[str]) -> float:
    """The share of words that repeat the word before them."""
    sentences = [line.split() for line in lines]
    repeats = sum(first == second for words in sentences for first, second in pairwise(words))
    return repeats / max(1, sum(map(len, sentences)))


def _require_aligned(hypotheses: Sequence[str], references: Sequence[str]) -> None:
    if len(hypotheses) != len(references) or not references:
        raise UserError(f"Cannot score {len(hypotheses)} lines against {len(references)}.")
