"""A Hugging Face translation model."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.inference.backend import Library, Tokens
from nat_lightning.inference.backends.ctranslate2 import CTranslate2Model
from nat_lightning.inference.devices import (
    DTYPES,
    choose_device,
    choose_precision,
    explaining_memory,
    inference_context,
)
from nat_lightning.inference.external import ExternalModel, ExternalName
from nat_lightning.inference.external_languages import LANGUAGE_TOKEN, source_prefix
from nat_lightning.inference.external_tokenizers import HubTokenizer, from_pretrained, loading
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.files import file_hash, lines_hash


class HubModel(ExternalModel):
    """Runs a sequence-to-sequence model. Code in the model's repository is never run."""

    library = Library("transformers.modeling_utils")
    toolkit = runtime = "Transformers"
    tokenizer: HubTokenizer

    def __init__(self, named: ExternalName, device: str, precision: str, **options: Any) -> None:
        name, folder = named.name, Path(named.name).expanduser()
        if named.settings.tokenizer is not None:
            raise UserError(f"tokenizer is for a CTranslate2 folder, and {name} is not one.")
        # The weights come last, since they may take long to fetch.
        config = hub_config(name)
        safe_precision(name, config, precision, choose_device(device))
        self.tokenizer = HubTokenizer(_loaded("AutoTokenizer", name), named)
        self.tokenizer.prefix = source_prefix(named, self.tokenizer.vocabulary, config)
        self.module = _loaded("AutoModelForSeq2SeqLM", name, **options).eval()
        self._set_language(named)
        weights = sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")])
        revision = lines_hash(map(file_hash, weights)) if weights else _commit(name)
        shown = (folder.name or folder.resolve().name) if weights else name
        super().__init__(named, shown, revision)
        self.place(device, precision)

    @property
    def device(self) -> torch.device:
        return torch.device(self.module.device)

    @property
    def device_name(self) -> str:
        return str(self.device)

    def parameter_count(self, depth: int | None) -> int:
        return int(self.module.num_parameters())

    def _set_language(self, named: ExternalName) -> None:
        """Make the decoder begin with the target language's token, if the model has one."""
        settings, tokenizer = self.module.generation_config, self.tokenizer
        for token in tokenizer.target_start:
            start = settings.decoder_start_token_id
            own = "" if start is None else tokenizer.loaded.convert_ids_to_tokens(start)
            if start != token and LANGUAGE_TOKEN.fullmatch(own):
                raise UserError(f"{named.name} was made to write {own}, not {named.languages[1]}.")
            if tokenizer.starts_with_language:
                settings.decoder_start_token_id, settings.forced_bos_token_id = token, None
                tokenizer.target_start = []
            else:
                settings.forced_bos_token_id = token

    def place(self, device: str, precision: str) -> None:
        """Move the model to that device, to compute in that precision."""
        name, target = self.named.name, choose_device(device)
        self.precision = safe_precision(name, self.module.config, precision, target)
        with explaining_memory(f"{name} does not fit. Use another GPU, or device=cpu."):
            # Weights load in the type that they were saved in, which must not decide the precision.
            if target.type == "cpu" or self.module.dtype != DTYPES[self.precision]:
                self.module.float()
            self.module.to(target)

        def refuse_overflow(_: Any, __: Any, logits: torch.Tensor) -> None:
            if not logits.isfinite().all():
                raise UserError(f"{name} overflows in fp16. Rerun with precision=fp32.")

        if self.precision == "fp16":
            self.module.get_output_embeddings().register_forward_hook(refuse_overflow)

    def in_int8(self) -> CTranslate2Model:
        name, named = str(Path(self.named.name).expanduser()), self.named
        converters = import_extra("ctranslate2", "benchmark").converters
        with TemporaryDirectory() as folder:
            with loading("CTranslate2 cannot convert it"):
                converters.TransformersConverter(name).convert(folder, None, "int8", force=True)
            converted = ExternalName(folder, named.rules, replace(named.settings, tokenizer=name))
            return CTranslate2Model(converted, self.device_name, "auto")

    def _running(self) -> AbstractContextManager[None]:
        return inference_context(self.device, self.precision, "Rerun with a lower batch_tokens.")

    def _padded(self, rows: list[Tokens]) -> Any:
        pad = self.tokenizer.loaded.pad
        return pad({"input_ids": rows}, padding_side="right", return_tensors="pt").to(self.device)

    def _search(self, sources: list[Tokens], decoding: Decoding, longest: int) -> list[Tokens]:
        options: dict[str, Any] = {"num_beams": decoding.beam, "do_sample": False}
        if decoding.beam > 1:
            options |= {"length_penalty": decoding.length_penalty, "early_stopping": True}
        with self._running():
            output = self.module.generate(
                **self._padded(sources), max_new_tokens=longest, **options
            )
        return list(output.tolist())

    def _forced_scores(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        loaded = self.tokenizer.loaded
        end = loaded.eos_token_id if loaded.eos_token else loaded.sep_token_id  # FSMT's name
        ended = [[*row, end] for row in targets]
        following = self._padded(ended)["input_ids"]
        start = self.module.generation_config.decoder_start_token_id
        given = torch.nn.functional.pad(following[:, :-1], (1, 0), value=start)
        with self._running():
            inputs = {**self._padded(sources), "decoder_input_ids": given, "use_cache": False}
            logits = self.module(**inputs).logits.float()
            scores = logits.gather(2, following[..., None])[..., 0] - logits.logsumexp(2)
        return [row[: len(tokens)] for row, tokens in zip(scores.tolist(), ended, strict=True)]


def _loaded(kind: str, name: str, **options: Any) -> Any:
    lacking = "is no run folder" if Path(name).expanduser().exists() else "does not exist here"
    failure = f"{name} {lacking}, and is not a Hugging Face translation model that loads"
    return from_pretrained(kind, name, failure, **options)


def hub_config(name: str) -> Any:
    """Load a model's config, which describes it without its weights."""
    return _loaded("AutoConfig", name)


def safe_precision(name: str, config: Any, requested: str, device: torch.device) -> str:
    """Choose a precision, and keep T5 out of fp16, which its activations outgrow."""
    chosen = choose_precision(requested, device)
    if chosen != "fp16" or "t5" not in config.model_type:
        return chosen
    if requested == "fp16":
        raise UserError(f"{name} is a T5, which overflows in fp16. Use auto, bf16 or fp32.")
    return "fp32"


def _commit(name: str) -> str:
    """Return a downloaded model's commit, which names the folder that its files are kept in."""
    config = import_extra("transformers.utils", "hub").cached_file(name, "config.json")
    return Path(config).parent.name
