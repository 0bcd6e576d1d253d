"""Makes an export with the shortcuts that its run's validation set allows, and scores it there."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import torch

from nat_lightning.base.errors import warn
from nat_lightning.base.terminal import say
from nat_lightning.convert.to_onnx import TracedExport, require_exportable, traced_export
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.data.shortlist import Shortlist, shortlist_of_files
from nat_lightning.evaluation.scorer import BleuScorer
from nat_lightning.inference.backend import Backend
from nat_lightning.inference.backends.onnx import Export
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.decoding import resolve_decoding
from nat_lightning.inference.engine import Engine
from nat_lightning.inference.folder import model_folder
from nat_lightning.inference.model_paths import run_behind
from nat_lightning.store.ownership import require_place_for

TOLERANCE = 0.3  # the BLEU that one shortcut may cost
_FEW_PIECES = 3  # for each source piece, in the shortlist that is tried first
_MOST_SENTENCES, _TIMED_ALONE = 2000, 30


@dataclass(frozen=True)
class Trial:
    """How a model or an export did on the validation set, with its own decoding."""

    runtime: str
    layers: int | None
    sentences: int
    bleu: float
    sentences_per_second: float
    milliseconds_alone: float


def export(
    path: Path,
    out: Path,
    int8: bool,
    layers: int | None = None,
    shortlist_text: Sequence[str | Path] | None = None,
    no_shortlist: bool = False,
) -> list[Trial]:
    """Write the model at `path` as an export. Returns the trials of the two, if it has a run.

    With `int8`, it takes the lowest exit and the model's own shortlist where they cost little.
    `layers`, `shortlist_text` and `no_shortlist` decide those instead.
    """
    require_place_for(out, "export")
    model, folder = Model.load(path), model_folder(path)
    require_exportable(model)
    resolve_decoding(model, layers=layers)  # which refuses a layer that it lacks
    given = None
    if shortlist_text is not None:
        given = shortlist_of_files(shortlist_text, model.tokenizer, model.output_size)
    if (scorer := _validation_scorer(path, model)) is None:
        say(f"{path} has no run with a validation set, so no shortcut is tried and nothing scored.")
        traced_export(model, int8, layers, given).write(out, folder)
        return []

    whole = _trial(model, scorer)
    if int8 and layers is None:
        layers = _lowest_exit(model, scorer, whole)
    cut = whole if layers in (None, whole.layers) else _trial(model, scorer, layers)

    @cache
    def tried(shortlist: Shortlist | None) -> tuple[TracedExport, Trial]:
        width = shortlist and shortlist.by_source.shape[1]
        say(
            "Exporting" + f" with a shortlist of {width} pieces for each source piece" * bool(width)
        )
        traced = traced_export(model, int8, layers, shortlist)
        with TemporaryDirectory() as scratch:
            traced.write(Path(scratch), folder)
            return traced, _trial(Export.load(Path(scratch), torch.get_num_threads()), scorer)

    chosen = given
    if int8 and given is None and not no_shortlist:
        chosen = _narrowest_shortlist(model, cut.bleu, lambda each: tried(each)[1].bleu)
    traced, trial = tried(chosen)
    if whole.bleu - trial.bleu > 3 * TOLERANCE:
        warn(f"The export scores {whole.bleu - trial.bleu:.1f} BLEU below its model.")
    traced.write(out, folder)
    return [whole, trial]


def _validation_scorer(path: Path, model: Model) -> BleuScorer | None:
    run = run_behind(path)
    if run is None or not run.held_out("valid").is_file():
        return None
    valid = HeldOutSet.load(run.held_out("valid"))
    step = -(-len(valid) // _MOST_SENTENCES)
    sample = replace(valid, sources=valid.sources[::step], targets=valid.targets[::step])
    return BleuScorer(sample, model.tokenizer.rules)


def _lowest_exit(model: Model, scorer: BleuScorer, whole: Trial) -> int | None:
    """Find the lowest layer that the model was trained to exit at, and that costs little."""
    cost = None
    for layer in range(1, whole.layers or 0) if model.card.early_exit else ():
        if (cost := whole.bleu - _trial(model, scorer, layer).bleu) <= TOLERANCE:
            return layer
    if cost is not None:
        say(f"No layer is left out, since an exit at layer {layer} costs {cost:.2f} BLEU.")
    return whole.layers


def _narrowest_shortlist(
    model: Model, exact: float, bleu_with: Callable[[Shortlist | None], float]
) -> Shortlist | None:
    """Find a shortlist of the model's that costs little. `exact` is the BLEU in PyTorch."""
    if model.shortlist is None:
        say("This model keeps no shortlist. For a faster export, add --shortlist SOURCE TARGET.")
        return None
    for shortlist in (model.shortlist.narrowed(_FEW_PIECES), model.shortlist):
        # Only if the export falls short does another one tell the list's cost from that of int8.
        if exact - bleu_with(shortlist) <= TOLERANCE:
            return shortlist
        if (cost := bleu_with(None) - bleu_with(shortlist)) <= TOLERANCE:
            return shortlist
    say(f"The shortlist is left out, since it costs {cost:.2f} BLEU.")
    return None


def _trial(model: Backend, scorer: BleuScorer, layers: int | None = None) -> Trial:
    engine, decoding = scorer.reading(Engine(model)), resolve_decoding(model, layers=layers)
    sources = scorer.held_out.sources

    def seconds(lines: list[str]) -> tuple[float, list[str]]:
        started = perf_counter()
        found = engine.translate(lines, decoding)
        return perf_counter() - started, [each.text for each in found]

    gc.collect()  # or else what tracing left would be collected while the clock runs
    alone = median(seconds([line])[0] for line in sources[:_TIMED_ALONE])
    seconds(sources[: len(sources) // 4])  # an export opens its sessions on first use
    batched, outputs = seconds(sources)
    speeds = len(sources) / batched, 1000 * alone
    return Trial(model.runtime, decoding.layers, len(sources), scorer.bleu(outputs).score, *speeds)
