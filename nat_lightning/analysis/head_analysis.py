"""Runs one model's head analysis: probes, attention maps, importance and pruning."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from nat_lightning.analysis.examples import Sentence, read_examples
from nat_lightning.analysis.head_statistics import HeadStatistics
from nat_lightning.analysis.heads import ByHead, open_gates
from nat_lightning.analysis.learned_gates import FineTuning
from nat_lightning.analysis.maps import translation_maps
from nat_lightning.analysis.pruning import (
    Importance,
    by_importance,
    by_learned_gates,
    pruning_curve,
)
from nat_lightning.analysis.settings import ImportanceSettings, PruningSettings
from nat_lightning.analysis.treebanks import read_treebank, treebank_language
from nat_lightning.base.errors import UserError, warn
from nat_lightning.data.batch import Batch, batches_by_length
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.evaluation.results import describe_machine, software_versions
from nat_lightning.evaluation.samples import fitting_pairs
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.engine import Engine
from nat_lightning.objectives.losses import Objective
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.files import write_bytes
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.languages import base_language

# A larger share of unseen subwords suggests text in another language. A German Multi30k model
# finds 1% in German news, and 20% in English.
_FOREIGN_SHARE = 0.1


@dataclass(frozen=True)
class AnalyzedModel:
    """A model to analyse, with the parts of its training run that the analysis needs."""

    name: str
    model: Model
    weights_sha256: str
    decoding: Decoding
    run: RunFolder | None  # the run that trained the model
    objective: Objective | None  # the run's objective, if it can be instantiated
    fine_tuning: Callable[[], FineTuning]  # called late, as it loads the training corpus


@dataclass(frozen=True)
class HeadAnalysis:
    """The inputs and settings of nat-analyze, which apply to any number of models."""

    treebanks: list[Path]
    examples: list[Path]
    relations: list[str]
    language: str | None
    show: list[str]
    decoder_sentences: int
    pattern_share: float
    importance: ImportanceSettings
    pruning: PruningSettings
    seed: int

    def analyse(self, analyzed: AnalyzedModel, out: RunFolder) -> dict[str, Any]:
        """Analyses one model, writes its results into `out`, and returns them."""
        model, config = analyzed.model, analyzed.model.network.architecture
        torch.manual_seed(self.seed)
        statistics = HeadStatistics(model, analyzed.decoding, self.decoder_sentences)
        shown = [
            self._sentence_maps(statistics, analyzed, _unannotated(text)) for text in self.show
        ]
        self._read_inputs(statistics, analyzed)
        shown = shown or [
            self._sentence_maps(statistics, analyzed, each) for each in statistics.short_sentences
        ]
        results = statistics.results(self.pattern_share)
        importance = self._importance(analyzed)
        scores = importance(model.network, open_gates(model.network)) if importance else {}
        _add_importance([*results["heads"], *results["decoder_heads"]], scores)
        document = {
            "name": analyzed.name,
            "model": model.card.name,
            "weights_sha256": analyzed.weights_sha256,
            "direction": model.direction,
            "depth": f"{len(config.encoder_heads)}-{config.decoder_layers}",
            "inputs": [path.name for path in (*self.treebanks, *self.examples)],
            "decoding": model.search(analyzed.decoding).recorded(analyzed.decoding),
            "machine": describe_machine(model.network.device),
            "software": software_versions(),
            **results,
            "pruning": self._prune(analyzed, importance, out) if self.pruning.method else None,
        }
        out.write_analysis(document, shown)
        return document

    def _read_inputs(self, statistics: HeadStatistics, analyzed: AnalyzedModel) -> None:
        """Reads the treebanks and examples or, if there are none, the validation sources."""
        language = analyzed.model.tokenizer.rules.source_language
        readers = {p: read_treebank(p, self.relations, statistics.skipped) for p in self.treebanks}
        for path, sentences in (readers | {p: read_examples(p) for p in self.examples}).items():
            pieces, unseen = statistics.pieces, statistics.unseen_pieces
            statistics.read(sentences)
            if statistics.pieces == pieces:
                raise UserError(f"{path} has no sentence that {analyzed.name} can read.")
            share = (statistics.unseen_pieces - unseen) / (statistics.pieces - pieces)
            stated = self.language or treebank_language(path)
            if stated and base_language(stated) != base_language(language):
                warn(f"{path} is in language {stated}, but {analyzed.name} reads {language}.")
            elif stated is None and share > _FOREIGN_SHARE:
                warn(
                    f"{path} may not be in {language}, the language that {analyzed.name} reads: "
                    f"{share:.0%} of its pieces never occur in the training source."
                )
        if not (self.treebanks or self.examples):
            assert analyzed.run is not None
            statistics.read(_sources(HeldOutSet.load(analyzed.run.held_out("valid"))))
        elif self.treebanks and (absent := set(self.relations) - statistics.relations):
            warn(f"The treebank has no example of {', '.join(sorted(absent))}.")

    def _sentence_maps(
        self, statistics: HeadStatistics, analyzed: AnalyzedModel, sentence: Sentence
    ) -> dict[str, Any]:
        """Translates a sentence, and returns its attention maps as attention.json stores them."""
        if (source := statistics.source_of(sentence)) is None:
            raise UserError(f"show: {sentence.text[:40]!r} is blank or too long for the model.")
        output, maps = translation_maps(analyzed.model, source, analyzed.decoding)
        return {
            "text": sentence.text,
            "source": source.words.labels,
            "output": output.labels,
            "maps": [
                {
                    **block._asdict(),
                    "pass": number,
                    "shape": list(weights.shape),
                    "weights": _to_base64(weights),
                }
                for (block, number), weights in maps.items()
            ],
        }

    def _importance(self, analyzed: AnalyzedModel) -> Importance | None:
        if analyzed.run is None or analyzed.objective is None:
            return None
        held_out = HeldOutSet.load(analyzed.run.held_out("valid"))
        pairs = fitting_pairs(analyzed.model, held_out, self.importance.sentences)
        batches = [
            Batch.of([pairs[i].source for i in group], [pairs[i].target for i in group])
            for group in batches_by_length([len(pair.target) for pair in pairs], 1024)
        ]
        normalise = self.importance.normalise
        return Importance(analyzed.objective, batches, normalise, self.seed) if batches else None

    def _prune(
        self, analyzed: AnalyzedModel, importance: Importance | None, out: RunFolder
    ) -> dict[str, Any]:
        """Scores the pruning curve, and saves one pruned model in `out`."""
        model, run, settings = analyzed.model, analyzed.run, self.pruning
        assert run is not None
        unpruned = model.network
        if settings.method == "l0":
            fine_tune = analyzed.fine_tuning()
            # The baseline is fine-tuned too, so that extra training is not credited to pruning.
            unpruned, _ = fine_tune(model.network, {}, 0)
            steps = by_learned_gates(model.network, fine_tune, settings)
        elif importance is None:
            raise UserError("Pruning by gradient needs validation pairs: see importance.sentences.")
        else:
            steps = by_importance(model.network, importance, settings)
        scorer = BleuScorer(HeldOutSet.load(run.held_out(settings.split)), model.tokenizer.rules)
        curve, network = pruning_curve(
            Engine(model), scorer, analyzed.decoding, unpruned, steps, settings
        )

        # The pruned model gets the run's config and held-out sets, so every command accepts it.
        pruned, config = RunFolder(out.pruned), run.read_config()
        config["model"]["pruned"] = f"{curve['saved']} heads by {settings.method}"
        replace(model, network=network).save(pruned.model)
        pruned.write_config(config)
        for split in ("valid", "test"):
            write_bytes(pruned.held_out(split), run.held_out(split).read_bytes())
        return curve


def _to_base64(weights: torch.Tensor) -> str:
    """Encodes attention weights as one byte each."""
    return base64.b64encode((weights * 255).round().byte().numpy().tobytes()).decode()


def _unannotated(text: str) -> Sentence:
    return Sentence(text, text.split(), [])


def _sources(held_out: HeldOutSet) -> Iterator[Sentence]:
    for line, joined in zip(held_out.sources, held_out.joined_sources, strict=True):
        yield Sentence(line, joined.split(), [], held_out.form)


def _add_importance(rows: list[dict[str, Any]], scores: ByHead) -> None:
    by_name = {tuple(block): row.tolist() for block, row in scores.items()}
    for row in rows:
        block = by_name.get((row.get("attention", "encoder"), row["layer"]))
        row["importance"] = block[row["head"] - 1] if block else None
