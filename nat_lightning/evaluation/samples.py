"""The first few held-out sentences: as ids, or traced through every layer and pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.inference.backend import Stage
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.engine import Engine
from nat_lightning.store.files import write_versioned
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.vocabulary import UNK

COLUMNS = ("sentence", "source", "reference", "pass", "layer", "output", "pieces")


@dataclass(frozen=True)
class EncodedPair:
    """A held-out pair as ids, with its position in the set."""

    index: int
    source: list[int]
    target: list[int]


def fitting_pairs(model: Model, held_out: HeldOutSet, count: int) -> list[EncodedPair]:
    """Encode those of the first `count` pairs that fit the model. Unwritable pieces become unk."""
    encode, writable = model.tokenizer.encode, len(model.network.output_weight)
    sources = encode(held_out.sources[:count], "source", held_out.form)
    targets = encode(held_out.targets[:count], "target", held_out.form)
    return [
        EncodedPair(index, source, [token if token < writable else UNK for token in target])
        for index, (source, target) in enumerate(zip(sources, targets, strict=True))
        if 0 < len(source) <= model.source_limit and 0 < len(target) <= model.card.max_length
    ]


def sample_indices(engine: Engine, held_out: HeldOutSet, count: int) -> list[int]:
    """Find the first `count` sentences that the model translates in one piece."""
    lengths = map(len, engine.encode(held_out.sources[: 10 * count]))
    return [i for i, length in enumerate(lengths) if 0 < length <= engine.model.source_limit][
        :count
    ]


def trace(engine: Engine, lines: Sequence[str], iterations: int) -> list[list[Stage]]:
    """Trace each line at its likeliest length, over `iterations` passes if they can help."""
    card = engine.model.card
    passes = iterations if card.iterative else 1
    decoding = replace(card.decoding, iterations=passes, length_beam=1, layers=None)
    return [engine.stages(line, decoding) for line in lines]


def sample_rows(
    engine: Engine, held_out: HeldOutSet, indices: list[int], traces: list[list[Stage]]
) -> list[dict[str, Any]]:
    """Make one row, with the keys of `COLUMNS`, for each stage of each sentence's trace."""

    def readable(text: str) -> str:
        rules = engine.model.tokenizer.rules
        return rules.detokenize(text, "target") if held_out.has_raw_references else text

    return [
        {
            "sentence": index + 1,
            "source": held_out.sources[index],
            "reference": held_out.references[index],
            "pass": stage.iteration,
            "layer": stage.layer,
            "output": readable(stage.text),
            "pieces": stage.tokens,  # one for each position, before any repeats are merged
        }
        for index, stages in zip(indices, traces, strict=True)
        for stage in stages
    ]


def write_samples(run: RunFolder, engine: Engine, held_out: HeldOutSet) -> None:
    """Trace the first few held-out sentences, and store them in the run for its report."""
    indices = sample_indices(engine, held_out, count=8)
    traces = trace(engine, [held_out.sources[i] for i in indices], iterations=4) if indices else []
    rows = sample_rows(engine, held_out, indices, traces)
    write_versioned(run.samples, "samples", {"samples": rows})
