"""A sentence's translation as it forms: what every layer writes in every pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import torch
from rich.console import Console, ConsoleOptions, RenderResult
from torch import Tensor

from nat_lightning.base.errors import UserError
from nat_lightning.data.batch import pad_sentences
from nat_lightning.inference.backends.pytorch import Engine
from nat_lightning.inference.devices import autocast
from nat_lightning.inference.trace_views import NOTHING, html_table, text_key, text_lines
from nat_lightning.layers.network import LayerOutput, Network
from nat_lightning.models.nonautoregressive import LayerStates, NonAutoregressiveNetwork
from nat_lightning.search.declarations import BUILT_IN
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.hypotheses import Hypotheses
from nat_lightning.search.registry import Search
from nat_lightning.search.repeats import meant_repeats, without_repeats
from nat_lightning.text.vocabulary import BLANK, PAD


@dataclass(frozen=True)
class Stage:
    """One layer's output in one pass. Its lists have an entry for each decoder position."""

    iteration: int  # from 1
    layer: int  # from 1
    text: str
    tokens: list[str]
    probabilities: list[float]
    masked: list[bool]  # whether the pass's input was a mask there


class Trace(list[dict[str, Any]]):
    """A dictionary for each layer of each pass. It prints as a table, in a notebook in colour."""

    @classmethod
    def of(cls, stages: Sequence[Stage]) -> "Trace":
        keys = "layer", "tokens", "probabilities", "masked", "text"
        return cls({"pass": s.iteration, **{key: getattr(s, key) for key in keys}} for s in stages)

    def __str__(self) -> str:
        return "\n".join(line.plain for line in text_lines(self))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self:
            yield text_key(self)
            yield from text_lines(self, options.max_width)

    def _repr_html_(self) -> str:
        return html_table(self)

    def as_text(self, colour: bool = False) -> str:
        """Draw aligned columns. With `colour`, they have a key and fit the terminal's width."""
        if not colour:
            return str(self)
        console = Console(force_terminal=True, force_jupyter=False)
        with console.capture() as drawn:
            console.print(self)
        return drawn.get().removesuffix("\n")


def trace_line(engine: Engine, line: str, decoding: Decoding) -> list[Stage]:
    """Trace one line as `engine.translate` reads it. A blank line has no stages."""
    if engine.source_form != "raw" or engine.target_form == "segmented":
        return _stages(engine, line, decoding)
    tokenizer = engine.model.tokenizer
    return [
        replace(stage, text=tokenizer.restore_case(stage.text, line))
        for stage in _stages(engine, tokenizer.ordinary_case(line), decoding)
    ]


def trace(engine: Engine, lines: Sequence[str], iterations: int) -> list[list[Stage]]:
    """Trace each line at its likeliest length, over `iterations` passes if they can help."""
    card = engine.model.card
    passes = iterations if card.iterative else 1
    decoding = replace(card.decoding, iterations=passes, length_beam=1, layers=None)
    return [_stages(engine, line, decoding) for line in lines]


def _stages(engine: Engine, line: str, decoding: Decoding) -> list[Stage]:
    model, network = engine.model, engine.model.network
    if not isinstance(network, Network):
        raise UserError("A compiled model can only translate. To trace, do not compile it.")
    (ids,) = engine.encode([line])
    if len(ids) > model.source_limit:
        raise UserError(
            f"A trace is of one sentence of at most {model.source_limit} tokens, "
            f"and this one has {len(ids)}."
        )
    if not ids:
        return []
    search, source = model.search(decoding), pad_sentences([ids]).to(engine.device)
    # Only our own searches are known to keep each length in one row through all passes.
    is_ours = model.declared_search(decoding).name in BUILT_IN
    if decoding.length_beam > 1 and is_ours and isinstance(network, NonAutoregressiveNetwork):
        search = _recording_one_length(engine, search, engine.translate([line], decoding)[0].text)
    else:
        decoding = replace(decoding, length_beam=1)
    with torch.inference_mode(), autocast(engine.device, engine.precision):
        try:
            outputs = network.trace(search, source, decoding)
        except NotImplementedError:
            outputs = []
        if not outputs:
            raise UserError(f"The {model.card.name} model's family does not give a trace.")
        if decoding.remove_repeats:
            outputs = [
                replace(each, ids=_merged(network, each.tokens, each.scores, source, decoding))
                for each in outputs
            ]
    return [_stage(engine, each) for each in outputs]


def _recording_one_length(engine: Engine, search: Search, translation: str) -> Search:
    """Wrap `search`, so that it records only the length candidate that gives `translation`."""

    def narrowed(network: Any, source: Tensor, decoding: Decoding) -> Hypotheses:
        with network.recording() as seen:
            found = search(network, source, decoding)
            last, memory = seen[-1], network.encode(source, depth=0)
            rows = zip(*network.read_layer(last.states, last.tokens, memory, decoding), strict=True)
            texts = [
                engine.text_of(_merged(network, tokens, scores, source, decoding))
                for tokens, scores in rows
            ]
            row = texts.index(get_close_matches(translation, texts, n=1, cutoff=0)[0])
            chosen = slice(row, row + 1), slice(int((last.tokens[row] != PAD).sum()))
            seen[:] = [LayerStates(n, tokens[chosen], states[chosen]) for n, tokens, states in seen]
        return found

    return replace(search, function=narrowed)


def _merged(
    network: Network, tokens: Tensor, scores: Tensor, source: Tensor, decoding: Decoding
) -> list[int]:
    """Return one row's ids, less the repeats that the search would remove."""
    if decoding.remove_repeats:
        on_path = tokens != BLANK
        tokens, scores = tokens[on_path], scores[on_path]
        meant = meant_repeats(tokens[None], scores[None], source, network.repeatable_ids)
        tokens, _ = without_repeats(tokens, scores, meant[0])
    return tokens.tolist()


def _stage(engine: Engine, output: LayerOutput) -> Stage:
    inner = slice(1, -1)  # without bos and eos
    pieces = [
        NOTHING if token == BLANK else engine.text_of([token], "segmented")
        for token in output.tokens[inner].tolist()
    ]
    probabilities = [round(p, 4) for p in output.scores[inner].exp().tolist()]
    text, masked = engine.text_of(output.ids), output.masked[inner].tolist()
    return Stage(output.iteration, output.layer, text, pieces, probabilities, masked)
