"""Models in CTranslate2: a folder from elsewhere, or one of our teachers after conversion."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from math import nan
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import torch

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.inference.backend import Backend, Found, Library, Tokens
from nat_lightning.inference.devices import choose_device, choose_precision
from nat_lightning.inference.external import ExternalModel, ExternalName, ctranslate2_folder
from nat_lightning.inference.external_languages import source_prefix
from nat_lightning.inference.external_tokenizers import (
    HubPieces,
    HubTokenizer,
    PieceTokenizer,
    from_pretrained,
    loading,
)
from nat_lightning.inference.folder import ModelCard
from nat_lightning.layers.architecture import Architecture
from nat_lightning.models.families import searches_of
from nat_lightning.models.transformer import AutoregressiveNetwork
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.files import file_hash
from nat_lightning.text.lines import read_lines
from nat_lightning.text.tokenizer import Tokenizer

VOCABULARY_MAP = "vmap.txt"
_FLOAT_TYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


class _Loaded(Backend):
    """Holds CTranslate2's translator, whose threads are fixed when it loads."""

    library = Library("ctranslate2", takes_precision=False, has_workers=True)

    def _load(
        self, folder: Path, device: torch.device, threads: int, streams: int, kind: str = "default"
    ) -> None:
        self._place, self._shares = (folder, device), (threads, streams)
        self._translator = import_extra("ctranslate2", "benchmark").Translator(
            str(folder),
            device.type,
            device_index=device.index or 0,
            intra_threads=threads // streams,
            inter_threads=streams,
            compute_type=kind,
        )
        self.precision = self._translator.compute_type
        self.runtime = f"CTranslate2 {self.precision.partition('_')[0]}"  # int8_float32 is int8

    def with_threads(self, threads: int, streams: int = 1) -> Self:
        if (threads, streams) == self._shares:
            return self
        other = copy(self)
        other._load(*self._place, threads, streams, self.precision)
        return other

    def side_by_side(self, batches: int, decoding: Decoding) -> tuple[int, Self]:
        # One more than it has workers, so that none waits while text is decoded.
        return min(batches, self._shares[1] + 1), self


class CTranslate2Model(ExternalModel, _Loaded):
    """A folder with SentencePiece models or a Hugging Face tokenizer. int8 weights stay int8."""

    toolkit = "CTranslate2"

    def __init__(self, named: ExternalName, device: str, precision: str) -> None:
        target, given = choose_device(device), Path(named.name).expanduser()
        choose_precision(precision, target)
        import_extra("ctranslate2", "benchmark")
        folder = ctranslate2_folder(given) or given
        with loading(f"{named.name} is not a CTranslate2 translation model that loads"):
            self._load(folder, target, torch.get_num_threads(), 1)
            if precision != "auto":
                wanted = "int8_" * self.precision.startswith("int8") + _FLOAT_TYPES[precision]
                if wanted != self.precision:
                    self._load(folder, target, *self._shares, wanted)
        super().__init__(named, given.resolve().name, file_hash(folder / "model.bin"))
        self._open_tokenizer(folder, named.settings.tokenizer or str(given))

    @property
    def device_name(self) -> str:
        return str(self._place[1])

    @property
    def identity(self) -> dict[str, Any]:
        tokenizer = self.named.settings.tokenizer
        return super().identity | {"tokenizer": tokenizer and Path(tokenizer).name}

    def _open_tokenizer(self, folder: Path, name: str) -> None:
        """Set the tokenizer and the prefix from what `name` holds, or is the name of."""
        path, vocabulary, hub_config = Path(name).expanduser(), _source_vocabulary(folder), None
        stored = folder / "config.json"
        config = json.loads(stored.read_bytes()) if stored.exists() else {}
        adds_eos = config.get("add_source_eos", False)
        if files := None if (path / "tokenizer_config.json").exists() else _piece_models(path):
            # A model from Transformers expects its tokenizer's eos. OpenNMT's, which starts its
            # decoder with <s>, has none; and for fairseq's and Marian's CTranslate2 adds it.
            needs_eos = not adds_eos and config.get("decoder_start_token", "<s>") != "<s>"
            end = [config.get("eos_token", "</s>")] * needs_eos
            self.tokenizer = PieceTokenizer(files, self.named, vocabulary, end)
        elif path.is_dir() and not any(path.glob("tokenizer*.json")):
            raise UserError(
                f"{path} has no Hugging Face tokenizer, and neither one SentencePiece model nor "
                "source.spm and target.spm. Add tokenizer=NAME_OR_PATH: the model that it was "
                "converted from."
            )
        else:
            loaded = from_pretrained(
                "AutoTokenizer", name, f"The tokenizer of {name} does not load"
            )
            self.tokenizer = HubPieces(HubTokenizer(loaded, self.named, adds_special=not adds_eos))
            with suppress(UserError):  # a CTranslate2 folder's config.json is not of that kind
                hub_config = from_pretrained("AutoConfig", name, "")
        self.tokenizer.prefix = prefix = source_prefix(self.named, set(vocabulary), hub_config)
        # Any mBART may have been converted to take its whole start from the target's prefix.
        has_start = config.get("decoder_start_token", "<s>") is not None
        if not (has_start or self.tokenizer.starts_with_language):
            self.tokenizer.target_start.insert(0, config.get("eos_token", "</s>"))
        if "<extra_id_0>" in vocabulary and not prefix and self.named.settings.prefix is None:
            raise UserError(
                f"{self.named.name} is a T5, and its folder does not keep its task's prefix. Add "
                "\"prefix='translate English to German: '\", or \"prefix=''\" if it has none."
            )

    def _search(self, sources: list[Tokens], decoding: Decoding, longest: int) -> list[Tokens]:
        start = self.tokenizer.target_start
        with _explaining_cublas():
            results = self._translator.translate_batch(
                sources,
                target_prefix=[start] * len(sources) if start else None,
                beam_size=decoding.beam,
                length_penalty=decoding.length_penalty,
                max_decoding_length=longest,
            )
        return [result.hypotheses[0] for result in results]

    def _forced_scores(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        with _explaining_cublas():
            return [result.log_probs for result in self._translator.score_batch(sources, targets)]


class ConvertedTeacher(_Loaded):
    """One of our teachers, as `convert.to_ctranslate2` wrote it into `folder`.

    If it `forces_lengths`, each output is as long as its batch's mean source. It uses a
    vocabulary map if the folder has one.
    """

    def __init__(
        self,
        folder: Path,
        architecture: Architecture,
        tokenizer: Tokenizer,
        card: ModelCard,
        device: str = "cpu",
        forces_lengths: bool = False,
    ) -> None:
        self._config, self._forces_lengths = architecture, forces_lengths
        self._has_map = (folder / VOCABULARY_MAP).exists()
        self.tokenizer, self.card, self.checksum = tokenizer, card, file_hash(folder / "model.bin")
        self.searches, self.source_limit = searches_of(architecture), card.max_length
        self._load(folder, choose_device(device), torch.get_num_threads(), 1)

    @property
    def batch_tokens(self) -> int:
        return 4096

    def generate(self, sources: list[Tokens], decoding: Decoding) -> Found:
        network, lengths = AutoregressiveNetwork, [*map(len, sources)]
        least = round(fmean(lengths)) if self._forces_lengths else 1
        cap = network.tokens_per_source_token * (max(lengths) + 2) + network.length_margin
        cap = max(cap, self._config.least_length_cap)
        # Our last step can only write eos, and is run all the same.
        most = least + 1 if self._forces_lengths else cap
        with _explaining_cublas():
            results = self._translator.translate_batch(
                [list(map(str, ids)) for ids in sources],
                beam_size=decoding.beam,
                length_penalty=decoding.length_penalty,
                use_vmap=self._has_map,
                min_decoding_length=least,
                max_decoding_length=min(most, self._config.max_positions - 1),
            )
        rows = [[list(map(int, result.hypotheses[0]))] for result in results]
        return Found(rows, [[nan]] * len(rows), [0] * len(rows))


@contextmanager
def _explaining_cublas() -> Iterator[None]:
    """Explain a missing cuBLAS, which CTranslate2 looks for only when it first computes."""
    try:
        yield
    except RuntimeError as fault:
        if "cublas" not in str(fault):
            raise
        raise UserError(
            f"CTranslate2 cannot use the GPU: {fault}. It needs CUDA 12's cuBLAS, which torch's "
            "cu126 build brings and its CUDA 13 builds do not. Install that build, or use "
            "device=cpu."
        ) from None


def _source_vocabulary(folder: Path) -> list[str]:
    """Read the encoder's tokens. Older converters wrote them as text, and newer ones as JSON."""
    for path in (*folder.glob("shared_vocabulary.*"), *folder.glob("source_vocabulary.*")):
        if path.suffix in (".json", ".txt"):
            return list(
                json.loads(path.read_bytes()) if path.suffix == ".json" else read_lines(path)
            )
    return []


def _piece_models(path: Path) -> tuple[Path, Path] | None:
    """Find the two sides' SentencePiece models: this file, or those in this folder."""
    files = [path] if path.is_file() else sorted([*path.glob("*.spm"), *path.glob("*.model")])
    if len(files) == 1:
        return files[0], files[0]
    sources, targets = (
        [file for file in files if any(word in file.stem for word in words)]
        for words in (("source", "src"), ("target", "tgt", "trg"))
    )
    return (sources[0], targets[0]) if len(sources) == len(targets) == 1 else None
