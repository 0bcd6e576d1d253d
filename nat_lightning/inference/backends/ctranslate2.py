"""A CTranslate2 folder, with SentencePiece models or a Hugging Face tokenizer."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.inference.devices import choose_precision
from nat_lightning.inference.external import ExternalName, ctranslate2_folder
from nat_lightning.inference.external_model import ExternalModel
from nat_lightning.inference.external_tokenizers import (
    HubPieces,
    HubTokenizer,
    PieceTokenizer,
    Tokens,
    from_pretrained,
    loading,
    task_prefix,
)
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.files import file_hash
from nat_lightning.text.lines import read_lines

_FLOAT_TYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


class CTranslate2Model(ExternalModel):
    """Runs a converted model. Weights that were saved in int8 stay in it."""

    runtime = "CTranslate2"

    def __init__(
        self, named: ExternalName, device: str, precision: str, batch_tokens: int | None
    ) -> None:
        super().__init__(named, device, batch_tokens)
        choose_precision(precision, self.device)
        given = Path(named.name).expanduser()
        folder = ctranslate2_folder(given) or given
        load = partial(
            import_extra("ctranslate2", "benchmark").Translator,
            str(folder),
            self.device.type,
            device_index=self.device.index or 0,
            intra_threads=torch.get_num_threads(),
        )
        with loading(f"{named.name} is not a CTranslate2 translation model that loads"):
            self._translator = load()
            saved = self._translator.compute_type
            if precision != "auto" and not saved.endswith(f"_{_FLOAT_TYPES[precision]}"):
                wanted = "int8_" * saved.startswith("int8") + _FLOAT_TYPES[precision]
                if wanted != saved:
                    self._translator = load(compute_type=wanted)
        self.precision = self._translator.compute_type
        self.name, self.revision = given.resolve().name, file_hash(folder / "model.bin")
        self._open_tokenizer(folder, named.settings.tokenizer or str(given))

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
        self.prefix = task_prefix(self.named, hub_config)
        if "<extra_id_0>" in vocabulary and not self.prefix and self.named.settings.prefix is None:
            raise UserError(
                f"{self.named.name} is a T5, and its folder does not keep its task's prefix. Add "
                "\"prefix='translate English to German: '\", or \"prefix=''\" if it has none."
            )

    def _search(self, sources: list[Tokens], decoding: Decoding, longest: int) -> list[Tokens]:
        start = self.tokenizer.target_start
        results = self._translator.translate_batch(
            sources,
            target_prefix=[start] * len(sources) if start else None,
            beam_size=decoding.beam,
            length_penalty=decoding.length_penalty,
            max_decoding_length=longest,
        )
        return [result.hypotheses[0] for result in results]

    def _forced_scores(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        return [result.log_probs for result in self._translator.score_batch(sources, targets)]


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
