"""A trained model in PyTorch, and its folder. Loading one executes nothing from it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from nat_lightning.base.errors import UserError
from nat_lightning.data.batch import pad_sentences
from nat_lightning.data.shortlist import Shortlist
from nat_lightning.inference.backend import NOTHING, Backend, Found, Library, Stage, Tokens
from nat_lightning.inference.checkpoint import as_model_folder
from nat_lightning.inference.devices import (
    choose_device,
    choose_precision,
    explaining_memory,
    inference_context,
)
from nat_lightning.inference.folder import (
    WEIGHTS,
    ModelCard,
    is_export,
    is_fine_tuned,
    model_folder,
    reading_folder,
)
from nat_lightning.inference.graphs import compiled
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.length import LENGTH_CLASSES, length_to_class
from nat_lightning.layers.network import LayerOutput, Memory, Network
from nat_lightning.models.families import build_network, searches_of
from nat_lightning.models.nonautoregressive import LayerStates, NonAutoregressiveNetwork
from nat_lightning.search.decoding import BUILT_IN, Decoding
from nat_lightning.search.length_beam import candidate_lengths, meant_repeats, without_repeats
from nat_lightning.search.protocols import Hypotheses, SourceEncoder
from nat_lightning.search.registry import SEARCHES, Search
from nat_lightning.store.files import file_hash, write_bytes, write_versioned
from nat_lightning.store.ownership import described_files
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import BLANK, PAD

_COUNTS, _SHORTLIST = "source_counts.json", "shortlist.json"


@dataclass(eq=False)
class Model(Backend):
    """A network with its tokenizer and its card. It is the back end that training changes."""

    library = Library("torch")
    runtime = "PyTorch"
    can_trace = True

    network: Network
    tokenizer: Tokenizer
    card: ModelCard
    source_counts: list[int] | None = None  # how often each id occurs in the training source
    precision: str = "fp32"
    checksum: str = ""  # only a stored model has one
    searched: SourceEncoder | None = None  # what searches get, if not the network itself
    shortlist: Shortlist | None = None  # of its training text, for a runtime to use

    def __post_init__(self) -> None:
        network, config = self.network, self.network.architecture
        network.repeatable_ids = torch.tensor(self.tokenizer.repeatable_ids, dtype=torch.long)
        self.searches = searches_of(config)
        self.conversion = network.runtime or "onnx"  # where a family with none is refused
        self.source_limit = min(self.card.max_length, config.longest_source)
        self.can_segment = self.tokenizer.subwords.can_segment
        self.depth: int = network.depth
        self.exits = range(1, self.depth + 1)
        self.is_parallel, self.predicts_length = network.is_parallel, network.predicts_length
        self.upsample = config.upsample or 1

    @classmethod
    def load(cls, path: Path) -> Model:
        """Load a model folder, a run folder or one checkpoint file, onto the CPU."""
        folder = model_folder(path)
        if folder.is_file():
            with as_model_folder(folder) as unpacked:
                return replace(cls.load(unpacked), checksum=file_hash(folder))
        if is_export(folder):
            raise UserError(
                "An export can only translate. Give the run or model folder it was made from."
            )
        if is_fine_tuned(folder):
            raise UserError(
                "A fine-tuned Hugging Face model has none of our layers to export or analyse. "
                "Give its run folder as teacher=, and use the student."
            )
        with reading_folder(folder, "model") as (description, hashes):
            network = build_network(Architecture(**description.pop("architecture"))).eval()
            network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
            counts = json.loads((folder / _COUNTS).read_bytes()) if _COUNTS in hashes else None
            card = ModelCard.of(description)
            model = cls(network, Tokenizer.load(folder), card, counts, checksum=hashes[WEIGHTS])
            if _SHORTLIST in hashes:
                model.shortlist = Shortlist.from_bytes((folder / _SHORTLIST).read_bytes())
            return model

    def on(self, device: str, precision: str) -> Self:
        """Move the network to that device, and return the model that runs in that precision."""
        target = choose_device(device)
        model = replace(self, precision=choose_precision(precision, target))
        with explaining_memory("The model does not fit. Use another GPU, or the CPU."):
            model.network.to(target)
        return model

    @property
    def description(self) -> dict[str, Any]:
        """The plain values from which the model is rebuilt, other than weights and tokenizer."""
        return {**asdict(self.card), "architecture": asdict(self.network.architecture)}

    def save(self, folder: Path, set_aside: bool = False) -> None:
        """Write a model folder. `set_aside` is as for `OwnFiles.replacing`."""
        weights = {name: tensor.cpu() for name, tensor in self.network.state_dict().items()}
        files = {WEIGHTS: safetensors.torch.save(weights)}
        if self.source_counts is not None:
            files[_COUNTS] = json.dumps(self.source_counts).encode()
        if self.shortlist is not None:
            files[_SHORTLIST] = self.shortlist.to_bytes()
        self.write(folder, "model", files, set_aside)

    def write(
        self,
        folder: Path,
        kind: str,
        files: dict[str, bytes],
        set_aside: bool = False,
        check: Callable[[Path], None] | None = None,
        **details: Any,
    ) -> None:
        """Write a folder of that kind, with the tokenizer and a description beside `files`.

        `check` is given the new files before they replace any.
        """
        files = {**files, **self.tokenizer.files()}
        with described_files(folder, kind).replacing(set_aside) as partial:
            for name, content in files.items():
                write_bytes(partial / name, content)
            description = {
                **self.description,
                **details,
                "sha256": {name: file_hash(partial / name) for name in files},
            }
            write_versioned(partial / f"{kind}.json", kind, description)
            if check is not None:
                check(partial)

    @property
    def output_size(self) -> int:
        """The number of ids that it can write."""
        return len(self.network.output_weight)

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def device_name(self) -> str:
        return str(self.device)

    @property
    def batch_tokens(self) -> int:
        return 4096 if self.device.type == "cpu" else 32768

    @property
    def label(self) -> str:
        embeddings = self.network.output_weight.detach().cpu().numpy()
        return f"{self.card.name}-{hashlib.sha256(embeddings.tobytes()).hexdigest()[:6]}"

    def search(self, decoding: Decoding) -> Search:
        """Return the PyTorch function of `declared_search`."""
        return SEARCHES.get(self.declared_search(decoding).name)

    def parameter_count(self, depth: int | None) -> int:
        return self.network.parameter_count(depth or self.depth)

    def compiled(self) -> Self:
        return replace(self, searched=compiled(self.network))

    def running(self) -> AbstractContextManager[None]:
        """Return the context in which the network translates."""
        advice = "Lower batch_tokens or, in training, data.micro_batch_tokens."
        return inference_context(self.device, self.precision, advice)

    def padded(self, sentences: list[Tokens]) -> Tensor:
        """Make a batch on the network's device."""
        return pad_sentences(sentences).to(self.device)

    def generate(self, sources: list[Tokens], decoding: Decoding) -> Found:
        with self.running():
            best = self.search(decoding)(
                self.searched or self.network, self.padded(sources), decoding
            )
            return Found(best.tokens.tolist(), best.scores.tolist(), best.passes.tolist())

    def likeliest_lengths(self, sources: list[Tokens]) -> list[int]:
        with self.running():
            memory = self.network.encode(self.padded(sources), depth=0)
            return (candidate_lengths(self.network, memory, Decoding())[:, 0] - 2).tolist()

    def given_lengths(self, lengths: list[int]) -> Self:
        def length_logits(memory: Memory) -> Tensor:
            with_ends = torch.tensor(lengths, device=self.device) + 2
            wanted = length_to_class(with_ends, memory.present.sum(1))
            classes = torch.arange(LENGTH_CLASSES, device=self.device)
            return -(classes - wanted[:, None]).abs().float()

        told: Any = copy(self.searched or self.network)  # it shares the weights
        told.length_logits = length_logits
        return replace(self, searched=told)

    def forced_scores(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        room = self.network.architecture.max_positions - 2  # a longer text is judged on its start
        sources, targets = ([ids[:room] for ids in side] for side in (sources, targets))
        with self.running():
            rows = self.network.forced_scores(self.padded(sources), self.padded(targets)).tolist()
        return [row[: len(ids) + 1] for row, ids in zip(rows, targets, strict=True)]

    def trace(
        self, source: Tokens, decoding: Decoding, form: str, translation: Callable[[], str]
    ) -> list[Stage]:
        network, search, batch = self.network, self.search(decoding), self.padded([source])
        # Only our own searches are known to keep each length in one row through all passes.
        is_ours = search.name in BUILT_IN and isinstance(network, NonAutoregressiveNetwork)
        if decoding.length_beam > 1 and is_ours:
            search = self._recording_one_length(search, translation(), form)
        else:
            decoding = replace(decoding, length_beam=1)
        with self.running():
            try:
                outputs = network.trace(search, batch, decoding)
            except NotImplementedError:
                outputs = []
            if not outputs:
                raise UserError(f"The {self.card.name} model's family does not give a trace.")
            if decoding.remove_repeats:
                outputs = [
                    replace(each, ids=self._merged(each.tokens, each.scores, batch, decoding))
                    for each in outputs
                ]
        return [self._stage(each, form) for each in outputs]

    def _recording_one_length(self, search: Search, translation: str, form: str) -> Search:
        """Wrap `search`, so that it records only the length candidate that gives `translation`."""

        def narrowed(
            network: NonAutoregressiveNetwork, source: Tensor, decoding: Decoding
        ) -> Hypotheses:
            with network.recording() as seen:
                found = search(network, source, decoding)
                last, memory = seen[-1], network.encode(source, depth=0)
                read = network.read_layer(last.states, last.tokens, memory, decoding)
                texts = [
                    self.text_of(self._merged(tokens, scores, source, decoding), form)
                    for tokens, scores in zip(*read, strict=True)
                ]
                row = texts.index(get_close_matches(translation, texts, n=1, cutoff=0)[0])
                own = slice(row, row + 1), slice(int((last.tokens[row] != PAD).sum()))
                seen[:] = [LayerStates(n, tokens[own], states[own]) for n, tokens, states in seen]
            return found

        return replace(search, function=narrowed)

    def _merged(self, tokens: Tensor, scores: Tensor, source: Tensor, decoding: Decoding) -> Tokens:
        """Return one row's ids, less the repeats that the search would remove."""
        if decoding.remove_repeats:
            on_path = tokens != BLANK
            tokens, scores = tokens[on_path], scores[on_path]
            meant = meant_repeats(tokens[None], scores[None], source, self.network.repeatable_ids)
            tokens, _ = without_repeats(tokens, scores, meant[0])
        return tokens.tolist()

    def _stage(self, output: LayerOutput, form: str) -> Stage:
        inner = slice(1, -1)  # without bos and eos
        pieces = [
            NOTHING if token == BLANK else self.text_of([token], "segmented")
            for token in output.tokens[inner].tolist()
        ]
        probabilities = [round(p, 4) for p in output.scores[inner].exp().tolist()]
        text, masked = self.text_of(output.ids, form), output.masked[inner].tolist()
        return Stage(output.iteration, output.layer, text, pieces, probabilities, masked)
