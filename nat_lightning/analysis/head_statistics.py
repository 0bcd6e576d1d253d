"""Collects every attention head's statistics in one pass over the sentences."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any

import torch

from nat_lightning.analysis.examples import Sentence
from nat_lightning.analysis.heads import Block, each_head, open_gates
from nat_lightning.analysis.maps import Source, encoder_maps, translation_maps
from nat_lightning.analysis.probes import Patterns, Probe, RareWords, most_attended_words
from nat_lightning.base.terminal import ProgressBar
from nat_lightning.data.batch import batches_by_length
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.models.families import build_network
from nat_lightning.search.decoding import Decoding

_BLOCK_SENTENCES, _BATCH_TOKENS = 256, 1024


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
        choices, counts = (
            torch.stack([most_attended_words(each) for each in maps]),
            self._source_counts,
        )
        self._patterns.add(maps[0])
        self._rare.add(choices[0], source.ids, source.words.owners)
        self.pieces += len(source.ids)
        self.unseen_pieces += sum(counts[token] == 0 for token in source.ids)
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
