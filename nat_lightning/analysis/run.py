"""Analyses one model or several, each into a folder of its own: probes, maps and pruning."""

import base64
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from nat_lightning.analysis.heads import open_gates
from nat_lightning.analysis.learned_gates import FineTuning
from nat_lightning.analysis.maps import translation_maps
from nat_lightning.analysis.probes import HeadStatistics
from nat_lightning.analysis.pruning import (
    Importance,
    by_importance,
    by_learned_gates,
    pruning_curve,
)
from nat_lightning.analysis.sentences import (
    Sentence,
    read_examples,
    read_treebank,
    treebank_language,
)
from nat_lightning.analysis.settings import AnalysisSettings, ImportanceSettings, PruningSettings
from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.settings import listed
from nat_lightning.base.terminal import say
from nat_lightning.data.batch import Batch, batches_by_length
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.evaluation.results import describe_machine, software_versions
from nat_lightning.evaluation.samples import fitting_pairs
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.decoding import checked_decoding
from nat_lightning.inference.devices import choose_device, explaining_memory
from nat_lightning.inference.model_paths import model_hash, named_models, run_behind
from nat_lightning.objectives.losses import Objective
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.files import write_bytes
from nat_lightning.store.results import current_files, replacing_results
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.languages import base_language
from nat_lightning.training.loggers import WandbRun

# A larger share of unseen subwords suggests text in another language. A German Multi30k model
# finds 1% in German news, and 20% in English.
_FOREIGN_SHARE = 0.1
_COLUMNS = ["layer", "head", "pattern", "confidence", "rare_word", "importance"]
_COLUMNS += ["diagonal_share", "vertical_share"]

Findings = dict[str, Any]  # as an analysis's results.json stores them


@dataclass(frozen=True)
class _Subject:
    """A model to analyse, with the parts of its training run that the analysis needs."""

    name: str
    model: Model
    weights_sha256: str
    decoding: Decoding
    run: RunFolder | None  # the run that trained the model
    objective: Objective | None  # the run's objective, if it may be instantiated


@dataclass(frozen=True)
class HeadAnalysis:
    """What nat-analyze is asked to do."""

    settings: AnalysisSettings
    importance: ImportanceSettings
    pruning: PruningSettings
    config: dict[str, Any]  # resolved, and stored in the folder
    # Builds an objective from a stored config, or gives None if its code is not trusted.
    make_objective: Callable[[dict[str, Any]], Objective | None]

    @contextmanager
    def done_in(self, out: RunFolder) -> Iterator[dict[Path, Findings]]:
        """Analyses each model, and yields the findings by folder while `out` is still locked."""
        for path in (*_paths(self.settings.treebank), *_paths(self.settings.examples)):
            if not path.is_file():
                raise UserError(f"{path} is not a file.")
        folders = _model_folders(self.settings, out)
        subjects = [self._load(name, folder) for name, folder in folders.items()]
        places = [out] if len(folders) == 1 else [RunFolder(out.path / name) for name in folders]
        _require_free(out, places, prunes=self.pruning.method is not None)
        with out.claimed("nat-analyze"), explaining_memory("Try device=cpu."):
            out.update_status(state="running", error=None)
            findings = {}
            for subject, place in zip(subjects, places, strict=True):
                say(f"Analysing {subject.name}")
                subject.model.network.to(choose_device(self.settings.device))
                with nullcontext() if place is out else place.claimed("nat-analyze"):
                    with replacing_results(place) as new:
                        findings[place.path] = self._analyse(subject, new)
                    place.update_status(state="finished", error=None)
                subject.model.network.cpu()
            if len(folders) > 1:
                with replacing_results(out) as new:
                    new.write_comparison(list(folders))
            out.write_config(self.config)
            out.update_status(state="finished")
            yield findings

    def _load(self, name: str, folder: Path) -> _Subject:
        """Loads a model, and rebuilds its objective from its run's stored config."""
        model, run, objective = Model.load(folder), run_behind(folder), None
        if run is None:
            lack = f"{name} is a model without its run, which keeps its objective and held-out sets"
            if not (self.settings.treebank or self.settings.examples):
                raise UserError(f"{lack}. Add treebank=FILE.")
        else:
            lack = f"{name}'s objective is not built in, and trust_config=true would import it"
            if description := run.read_config().get("model", {}).get("objective"):
                objective = self.make_objective(description)
        if objective is None:
            if self.pruning.method:
                raise UserError(f"Cannot prune: {lack}.")
            warn(f"Heads are not ranked by importance: {lack}.")
        decoding = checked_decoding(model, None, self.config["decode"])
        return _Subject(name, model, model_hash(folder), decoding, run, objective)

    def _analyse(self, subject: _Subject, out: RunFolder) -> Findings:
        model, network, settings = subject.model, subject.model.network, self.settings
        torch.manual_seed(settings.seed)
        statistics = HeadStatistics(model, subject.decoding, settings.decoder_sentences)
        asked = (Sentence(text, text.split(), []) for text in listed(settings.show))
        shown = [_maps(statistics, subject, each) for each in asked]
        inputs = self._read_inputs(statistics, subject)
        shown = shown or [_maps(statistics, subject, each) for each in statistics.short_sentences]
        results = statistics.results(settings.pattern_share)
        importance = self._importance(subject)
        scores = importance(network, open_gates(network)) if importance else {}
        by_block = {tuple(block): row.tolist() for block, row in scores.items()}
        for row in (*results["heads"], *results["decoder_heads"]):
            block = by_block.get((row.get("attention", "encoder"), row["layer"]))
            row["importance"] = block[row["head"] - 1] if block else None
        findings = {
            "name": subject.name,
            "model": model.card.name,
            "weights_sha256": subject.weights_sha256,
            "direction": model.direction,
            "depth": f"{len(network.architecture.encoder_heads)}-{model.depth}",
            "inputs": inputs,
            "decoding": model.search(subject.decoding).recorded(subject.decoding),
            "machine": describe_machine(network.device),
            "software": software_versions(),
            **results,
            "pruning": self._prune(subject, importance, out) if self.pruning.method else None,
        }
        out.write_analysis(findings, shown)
        return findings

    def _read_inputs(self, statistics: HeadStatistics, subject: _Subject) -> list[str]:
        """Reads the treebanks and examples, or else the validation sources. Names the files."""
        language, relations = subject.model.languages[0], listed(self.settings.relations)
        treebanks = _paths(self.settings.treebank)
        readers = {path: read_treebank(path, relations, statistics.skipped) for path in treebanks}
        readers |= {path: read_examples(path) for path in _paths(self.settings.examples)}
        for path, sentences in readers.items():
            pieces, unseen = statistics.pieces, statistics.unseen_pieces
            statistics.read(sentences)
            if statistics.pieces == pieces:
                raise UserError(f"{path} has no sentence that {subject.name} can read.")
            share = (statistics.unseen_pieces - unseen) / (statistics.pieces - pieces)
            stated = self.settings.language or treebank_language(path)
            if stated and base_language(stated) != base_language(language):
                warn(f"{path} is in language {stated}, but {subject.name} reads {language}.")
            elif stated is None and share > _FOREIGN_SHARE:
                warn(
                    f"{path} may not be in {language}, the language that {subject.name} reads: "
                    f"{share:.0%} of its pieces never occur in the training source."
                )
        if subject.run and not readers:
            valid = HeldOutSet.load(subject.run.held_out("valid"))
            sources = zip(valid.sources, valid.joined_sources, strict=True)
            statistics.read(Sentence(line, text.split(), [], valid.form) for line, text in sources)
        elif treebanks and (absent := set(relations) - statistics.relations):
            warn(f"The treebank has no example of {', '.join(sorted(absent))}.")
        return [path.name for path in readers]

    def _importance(self, subject: _Subject) -> Importance | None:
        if subject.run is None or subject.objective is None:
            return None
        held_out = HeldOutSet.load(subject.run.held_out("valid"))
        pairs = fitting_pairs(subject.model, held_out, self.importance.sentences)
        batches = [
            Batch.of([pairs[i].source for i in group], [pairs[i].target for i in group])
            for group in batches_by_length([len(pair.target) for pair in pairs], 1024)
        ]
        normalise, seed = self.importance.normalise, self.settings.seed
        return Importance(subject.objective, batches, normalise, seed) if batches else None

    def _prune(self, subject: _Subject, importance: Importance | None, out: RunFolder) -> Findings:
        """Scores the pruning curve, and saves one pruned model in `out`."""
        model, run, objective, pruning = subject.model, subject.run, subject.objective, self.pruning
        assert run is not None
        assert objective is not None
        unpruned, config = model.network, run.read_config()
        if pruning.method == "l0":
            moved, seed = self.config["data"], self.settings.seed
            fine_tune = FineTuning(model, objective, config, moved, pruning, seed)
            # The baseline is fine-tuned too, so that extra training is not credited to pruning.
            unpruned, _ = fine_tune(model.network, {}, 0)
            steps = by_learned_gates(model.network, fine_tune, pruning)
        elif importance is None:
            raise UserError("Pruning by gradient needs validation pairs: see importance.sentences.")
        else:
            steps = by_importance(model.network, importance, pruning)
        scorer = BleuScorer(HeldOutSet.load(run.held_out(pruning.split)), model.tokenizer.rules)
        curve, network = pruning_curve(model, scorer, subject.decoding, unpruned, steps, pruning)

        # The pruned model gets the run's config and held-out sets, so every command accepts it.
        pruned = RunFolder(out.pruned)
        config["model"]["pruned"] = f"{curve['saved']} heads by {pruning.method}"
        replace(model, network=network).save(pruned.model)
        pruned.write_config(config)
        for split in ("valid", "test"):
            write_bytes(pruned.held_out(split), run.held_out(split).read_bytes())
        return curve


def log_analysis(wandb: WandbRun, analyses: list[Findings], figures: list[Path]) -> None:
    """Logs each analysis's table of heads, probe accuracies and pruning curve, and the figures."""
    for findings in analyses:
        prefix = "analysis" if len(analyses) == 1 else f"analysis/{findings['name']}"
        rows = [
            [*(head[name] for name in _COLUMNS), *head["accuracy"].values()]
            for head in findings["heads"]
        ]
        wandb.log_table(f"{prefix}/heads", [*_COLUMNS, *findings["relations"]], rows, 0)
        headline = {
            f"{prefix}/{relation}/{name}": summary["held_out"][name]["accuracy"]
            for relation, summary in findings["relations"].items()
            for name in ("best", "baseline", "untrained")
            if summary["held_out"]
        }
        wandb.log_metrics(headline, 0)
        if pruning := findings["pruning"]:
            removed, bleu = ([each[k] for each in pruning["curve"]] for k in ("removed", "bleu"))
            wandb.log_lines(f"{prefix}/pruning", "heads removed", removed, {"BLEU": bleu}, 0)
    wandb.log_images({f"figures/{path.stem}": path for path in figures})


def _paths(names: list[str] | None) -> list[Path]:
    return [Path(name).expanduser() for name in listed(names)]


def _model_folders(settings: AnalysisSettings, out: RunFolder) -> dict[str, Path]:
    """Finds the models to analyse, by name. None of them may lie in `out`."""
    folders = named_models(listed(settings.run))
    if not folders:
        raise UserError("Say what to analyse: run=DIR.")
    if any(folder.is_relative_to(out.path.resolve()) for folder in folders.values()):
        raise UserError(f"{out.path} holds a model that is being analysed. Choose another run_dir.")
    return folders


def _require_free(out: RunFolder, places: list[RunFolder], prunes: bool) -> None:
    """Refuses a folder that holds another command's output, or results that would go stale."""
    for place in places:
        place.require_own("nat-analyze")
    found = current_files(out.path, out.results.name)
    inside = (RunFolder(path.parent) for path in found if path.parent.parent == out.path)
    stale = [each.path for each in inside if each not in places and each.results_kind == "analysis"]
    stale += [each.pruned for each in (out, *places) if not (prunes and each in places)]
    if left := next(filter(Path.exists, stale), None):
        raise UserError(f"{left} is from another analysis. Move it, or choose another run_dir.")


def _maps(statistics: HeadStatistics, subject: _Subject, sentence: Sentence) -> dict[str, Any]:
    """Translates a sentence, and returns its attention maps with one byte for each weight."""
    if (source := statistics.source_of(sentence)) is None:
        raise UserError(f"show: {sentence.text[:40]!r} is blank or too long for the model.")
    output, maps = translation_maps(subject.model, source, subject.decoding)
    stored = [
        {
            **block._asdict(),
            "pass": number,
            "shape": list(weights.shape),
            "weights": base64.b64encode((weights * 255).round().byte().numpy().tobytes()).decode(),
        }
        for (block, number), weights in maps.items()
    ]
    words = {"source": source.words.labels, "output": output.labels}
    return {"text": sentence.text, **words, "maps": stored}
