"""Scores each head on relations and rare words, and labels it diagonal or vertical."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nat_lightning.analysis.heads import Block, each_head, open_gates
from nat_lightning.analysis.maps import Source, encoder_maps, translation_maps
from nat_lightning.analysis.sentences import Sentence
from nat_lightning.base.terminal import ProgressBar
from nat_lightning.data.batch import batches_by_length
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.models.families import build_network
from nat_lightning.search.decoding import Decoding

_MARGIN = 0.1  # over the fixed offset, for a head to be called syntactic (Voita et al. 2019)
Z_95 = 1.96  # standard errors on each side of a 95% interval
_MAX_OFFSET = 512
_BLOCK_SENTENCES, _BATCH_TOKENS = 256, 1024


def wilson_interval(hits: int, count: int) -> list[float]:
    """Returns Wilson's 95% confidence interval for `hits` out of `count`."""
    centre = hits + Z_95**2 / 2
    radius = Z_95 * math.sqrt(hits * (count - hits) / count + Z_95**2 / 4)
    return [min(1, max(0, (centre + side * radius) / (count + Z_95**2))) for side in (-1, 1)]


def most_attended_words(maps: Tensor) -> Tensor:
    """Returns the word that each word attends to most, [heads, words], ignoring bos and eos."""
    return maps[:, 1:-1, 1:-1].argmax(-1)


@dataclass
class ProbeCounts:
    """Counts the examples of one relation, and how many each head and each offset gets right."""

    hits: Tensor  # [the trained model and the untrained one, heads]
    examples: int = 0
    offsets: Counter[int] = field(default_factory=Counter)  # hits of each fixed offset

    def add(self, choices: Tensor, query: int, targets: set[int]) -> None:
        """Adds one example. `choices` stacks `most_attended_words` of both models."""
        self.hits += torch.isin(choices[..., query], torch.tensor(list(targets)))
        self.examples += 1
        self.offsets.update(target - query for target in targets)

    def __add__(self, other: "ProbeCounts") -> "ProbeCounts":
        examples = self.examples + other.examples
        return ProbeCounts(self.hits + other.hits, examples, self.offsets + other.offsets)

    @property
    def best_offset(self) -> int:
        """The fixed distance from the query word that is right most often."""
        return max(self.offsets, key=lambda offset: (self.offsets[offset], -abs(offset), offset))

    def score(self, hits: int | Tensor) -> dict[str, Any]:
        """Returns the accuracy for that number of hits, with its interval."""
        return {
            "accuracy": int(hits) / self.examples,
            "interval": wilson_interval(int(hits), self.examples),
        }


class Probe:
    """Measures every head's accuracy on one relation.

    Half of the sentences choose the best head, and the other half score it.
    """

    def __init__(self, heads: int) -> None:
        self.halves = [ProbeCounts(torch.zeros(2, heads, dtype=torch.long)) for _ in range(2)]

    @property
    def whole(self) -> ProbeCounts:
        """The counts of both halves together."""
        return self.halves[0] + self.halves[1]

    @property
    def baseline(self) -> float:
        """The accuracy of the best fixed offset."""
        whole = self.whole
        return whole.offsets[whole.best_offset] / whole.examples

    def by_head(self) -> list[dict[str, Any]]:
        """Returns each head's accuracy on all the examples, and its untrained counterpart's."""
        whole, baseline = self.whole, self.baseline
        scores = [whole.score(hits) for hits in whole.hits[0]]
        for score, untrained in zip(scores, whole.hits[1].tolist(), strict=True):
            score["untrained"] = untrained / whole.examples
            score["syntactic"] = _beats(score, baseline)
        return scores

    def summary(self, heads: list[dict[str, int]]) -> dict[str, Any]:
        """Returns a histogram of the heads' accuracies, and the best head's held-out score.

        `heads` gives each head's layer and number.
        """
        whole, (choosing, scoring) = self.whole, self.halves
        bins, untrained_bins = map(_bins, whole.hits.double() / whole.examples)
        counts = {"examples": whole.examples, "bins": bins, "untrained_bins": untrained_bins}
        if not (choosing.examples and scoring.examples):
            return {**counts, "held_out": None}
        best, untrained = (
            {**heads[head], **scoring.score(hits[head])}
            for head, hits in zip(choosing.hits.argmax(1).tolist(), scoring.hits, strict=True)
        )
        offset = choosing.best_offset
        baseline = {"offset": offset, **scoring.score(scoring.offsets[offset])}
        held_out = {
            "examples": scoring.examples,
            "best": best,
            "baseline": baseline,
            "untrained": untrained,
            "syntactic": _beats(best, max(baseline["accuracy"], untrained["accuracy"])),
        }
        return {**counts, "held_out": held_out}


def _bins(accuracies: Tensor) -> dict[str, int]:
    never, often = int((accuracies == 0).sum()), int((accuracies >= 0.1).sum())
    return {"=0": never, "<0.1": len(accuracies) - never - often, ">=0.1": often}


def _beats(score: dict[str, Any], baseline: float) -> bool:
    return bool(score["accuracy"] >= baseline + _MARGIN and score["interval"][0] > baseline)


class RareWords:
    """Measures how often each head attends to the word with the sentence's rarest subword.

    A sentence is skipped if even its rarest subword is among the 500 most common.
    """

    _COMMON = 500

    def __init__(self, heads: int, source_counts: list[int]) -> None:
        self._counts = source_counts
        self._limit = sorted(source_counts, reverse=True)[: self._COMMON][-1]
        self._hits = torch.zeros(heads, dtype=torch.long)
        self._rows, self._by_chance = 0, 0

    def add(self, choices: Tensor, ids: list[int], owners: list[int]) -> None:
        """Adds one sentence. `choices` comes from `most_attended_words`."""
        counts = [self._counts[token] for token in ids]
        if (least := min(counts)) < self._limit:
            rarest = {owner - 1 for owner, n in zip(owners[1:], counts, strict=False) if n == least}
            self._hits += torch.isin(choices, torch.tensor(list(rarest))).sum(1)
            self._rows += choices.size(1)
            self._by_chance += len(rarest)  # each of n rows hits with probability rarest / n

    @property
    def scores(self) -> list[float | None]:
        """Each head's share of hits, or None if no sentence had a rare word."""
        return [hits / self._rows if self._rows else None for hits in self._hits.tolist()]

    @property
    def baseline(self) -> float | None:
        """The score of attending to a word at random."""
        return self._by_chance / self._rows if self._rows else None


class Patterns:
    """Accumulates the positional statistics of some heads over any number of sentences."""

    def __init__(self, heads: int) -> None:
        self._rows = 0
        # For each sentence, its number of words and its diagonal and vertical words, [2, heads].
        self._sentences: list[tuple[int, Tensor]] = []
        self._sums = torch.zeros(4, heads, dtype=torch.double)
        self._offsets = torch.zeros(heads, 2 * _MAX_OFFSET + 1, dtype=torch.long)

    def add(self, maps: Tensor) -> None:
        """Adds one sentence's maps, [heads, queries, keys], with bos and eos on both sides."""
        _, queries, keys = maps.shape
        best = maps[:, 1:-1].argmax(-1)
        # In cross-attention the lengths differ, so the diagonal is scaled by their ratio.
        own = (torch.arange(1, queries - 1) * (keys - 1) / (queries - 1)).round().long()
        offsets, chosen = (best - own).clamp(-_MAX_OFFSET, _MAX_OFFSET), F.one_hot(best, keys)
        is_near = offsets.abs() <= 1
        diagonal, vertical = is_near.sum(1), chosen.sum(1).amax(1)
        either = diagonal + (chosen * ~is_near[..., None]).sum(1).amax(1)
        confidence = maps[:, 1:-1, 1:-1].amax(-1).sum(1)
        self._rows += queries - 2
        self._sentences.append((queries - 2, torch.stack([diagonal, vertical]).short()))
        self._sums += torch.stack([diagonal, vertical, either, confidence])
        self._offsets.scatter_add_(1, offsets + _MAX_OFFSET, torch.ones_like(offsets))

    def rows(self, needed: float) -> list[dict[str, Any]]:
        """Returns each head's shares, its most common offset, and its label.

        A head gets a pattern's label if the `needed` share of words follow that pattern.
        """
        counts, offsets = self._offsets.max(1)
        shares, intervals = (self._sums / self._rows).T.tolist(), self._intervals()
        return [
            {
                "pattern": _label(diagonal, vertical, either, needed),
                "diagonal_share": diagonal,
                "vertical_share": vertical,
                "either_share": either,
                "diagonal_interval": intervals[0][head],
                "vertical_interval": intervals[1][head],
                "offset": int(offsets[head]) - _MAX_OFFSET,
                "offset_share": int(counts[head]) / self._rows,
                "confidence": confidence,
            }
            for head, (diagonal, vertical, either, confidence) in enumerate(shares)
        ]

    def _intervals(self) -> list[list[list[float]]]:
        """Returns the 95% intervals of the diagonal and vertical shares, [2, heads, 2].

        The words of a sentence are not independent, so the variance is that of a ratio of sums
        over n sentences: n / (n - 1) * sum((hits - share * words)²) / sum(words)².
        """
        shares, count = self._sums[:2] / self._rows, len(self._sentences)
        radius = torch.ones_like(shares)  # one sentence says nothing about the next
        if count > 1:
            errors = torch.stack([hits - shares * words for words, hits in self._sentences])
            radius = Z_95 * (errors.square().sum(0) * count / (count - 1)).sqrt() / self._rows
        return torch.stack([shares - radius, shares + radius], -1).clamp(0, 1).tolist()


def _label(diagonal: float, vertical: float, either: float, needed: float) -> str:
    if max(diagonal, vertical) >= needed:
        return "diagonal" if diagonal >= vertical else "vertical"
    return "both" if either >= needed else "other"


class HeadStatistics:
    """Accumulates each head's positional pattern, rare-word score and probe accuracies.

    The encoder is measured on every sentence, beside an untrained encoder of the same architecture.
    The decoder is measured on the first `decoder_sentences` only.
    """

    def __init__(self, model: Model, decoding: Decoding, decoder_sentences: int) -> None:
        self._model, self._decoding, self._decoder_sentences = model, decoding, decoder_sentences
        self._untrained = build_network(model.network.architecture).eval()
        self._untrained.initialise()
        self._untrained.to(model.network.device)
        self._heads = [
            {"layer": block.layer, "head": head + 1}
            for block, head in each_head(open_gates(model.network, ("encoder",)))
        ]
        count = len(self._heads)
        # A model without training counts treats every subword as equally frequent.
        self._source_counts = model.source_counts or [1] * len(model.tokenizer)
        self._patterns, self._rare = Patterns(count), RareWords(count, self._source_counts)
        self._probes: dict[str, Probe] = defaultdict(lambda: Probe(count))
        self._decoder: dict[tuple[Block, int], Patterns] = {}
        self.skipped: Counter[str] = Counter()
        self.sentences = self.pieces = self.unseen_pieces = 0
        self.short_sentences: list[Sentence] = []  # the first few that are short enough to draw

    @property
    def relations(self) -> set[str]:
        """The relations for which an example has been read."""
        return set(self._probes)

    def read(self, sentences: Iterable[Sentence]) -> None:
        """Adds the sentences to the statistics."""
        remaining = iter(sentences)
        with ProgressBar("Probing", None, self.sentences) as bar:
            while block := list(islice(remaining, _BLOCK_SENTENCES)):
                self._read_block(block)
                bar.update(self.sentences, "sentences")

    def source_of(self, sentence: Sentence) -> Source | None:
        """Tokenizes a sentence, or returns None if it is blank or too long for the model."""
        (ids,) = self._model.tokenizer.encode([sentence.text], "source", sentence.form)
        fits = 0 < len(ids) <= self._model.source_limit
        return Source.of(sentence, ids, self._model.tokenizer) if fits else None

    def _read_block(self, block: list[Sentence]) -> None:
        fitting = []
        for sentence in block:
            if (source := self.source_of(sentence)) is None:
                self.skipped["sentences that are blank or longer than the model's limit"] += 1
                continue
            fitting.append((sentence, source))
            self.sentences += 1
            if self.sentences <= self._decoder_sentences:
                self._add_translation(source)
            if len(self.short_sentences) < 2 and 6 <= len(sentence.words) <= 16:
                self.short_sentences.append(sentence)
        for batch in batches_by_length([len(each.ids) for _, each in fitting], _BATCH_TOKENS):
            sources = [fitting[index][1] for index in batch]
            both = (encoder_maps(each, sources) for each in (self._model.network, self._untrained))
            for index, *maps in zip(batch, *both, strict=True):
                self._add(fitting[index][0], fitting[index][1], maps)

    def _add(self, sentence: Sentence, source: Source, maps: list[torch.Tensor]) -> None:
        choices = torch.stack([most_attended_words(each) for each in maps])
        self._patterns.add(maps[0])
        self._rare.add(choices[0], source.ids, source.words.owners)
        self.pieces += len(source.ids)
        self.unseen_pieces += sum(self._source_counts[token] == 0 for token in source.ids)
        # The text decides the half, so that a repeated sentence is never in both.
        half = zlib.crc32("".join(sentence.words).encode()) >> 16 & 1
        for example in sentence.examples:
            query = source.places[example.query]
            if targets := {source.places[each] for each in example.targets} - {query}:
                self._probes[example.relation].halves[half].add(choices, query, targets)
            else:
                self.skipped["examples within one multiword token or piece"] += 1

    def _add_translation(self, source: Source) -> None:
        for key, maps in translation_maps(self._model, source, self._decoding)[1].items():
            if key[0].attention != "encoder":
                self._decoder.setdefault(key, Patterns(len(maps))).add(maps)

    def results(self, pattern_share: float) -> dict[str, Any]:
        """Returns the statistics as an analysis's results.json stores them."""
        probes = dict(sorted(self._probes.items()))
        scores = {relation: probe.by_head() for relation, probe in probes.items()}
        heads = []
        for index, (patterns, rare) in enumerate(
            zip(self._patterns.rows(pattern_share), self._rare.scores, strict=True)
        ):
            own = {relation: rows[index] for relation, rows in scores.items()}
            by_relation = {
                key: {relation: score[key] for relation, score in own.items()}
                for key in ("accuracy", "interval", "untrained")
            }
            labels = {"syntactic": [relation for relation in own if own[relation]["syntactic"]]}
            heads.append(self._heads[index] | patterns | {"rare_word": rare} | by_relation | labels)
        return {
            "sentences": self.sentences,
            "pattern_share": pattern_share,
            "skipped": dict(self.skipped),
            "baseline": {relation: probe.baseline for relation, probe in probes.items()},
            "rare_word_baseline": self._rare.baseline,
            "relations": {name: probe.summary(self._heads) for name, probe in probes.items()},
            "heads": heads,
            "decoder_heads": [
                {**block._asdict(), "head": head, "pass": number, **row}
                for (block, number), patterns in sorted(self._decoder.items())
                for head, row in enumerate(patterns.rows(pattern_share), 1)
            ],
        }
