"""A Hugging Face translation model."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.inference.backend import Library, Tokens
from nat_lightning.inference.devices import (
    DTYPES,
    choose_device,
    choose_precision,
    explaining_memory,
    inference_context,
)
from nat_lightning.inference.external import ExternalModel, ExternalName
from nat_lightning.inference.external_languages import LANGUAGE_TOKEN, source_prefix
from nat_lightning.inference.external_tokenizers import HubTokenizer, from_pretrained
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.files import file_hash, lines_hash


class HubModel(ExternalModel):
    """Runs a sequence-to-sequence model. Code in the model's repository is never run."""

    library = Library("transformers.modeling_utils")
    toolkit = runtime = "Transformers"
    tokenizer: HubTokenizer

    def __init__(self, named: ExternalName, device: str, precision: str) -> None:
        name, folder = named.name, Path(named.name).expanduser()
        if named.settings.tokenizer is not None:
            raise UserError(f"tokenizer is for a CTranslate2 folder, and {name} is not one.")
        self.device = choose_device(device)
        self.precision = choose_precision(precision, self.device)
        lacking = "is no run folder" if folder.exists() else "does not exist here"
        failure = f"{name} {lacking}, and is not a Hugging Face translation model that loads"
        loaded = from_pretrained("AutoTokenizer", name, failure)
        self._model = from_pretrained("AutoModelForSeq2SeqLM", name, failure)
        with explaining_memory(f"{name} does not fit. Use another GPU, or device=cpu."):
            self._keep_from_overflowing(name, precision)
            self._model.to(self.device).eval()
        self.tokenizer = HubTokenizer(loaded, named)
        self.tokenizer.prefix = source_prefix(named, self.tokenizer.vocabulary, self._model.config)
        self._set_language(named)
        weights = sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")])
        revision = lines_hash(map(file_hash, weights)) if weights else _commit(name)
        shown = (folder.name or folder.resolve().name) if weights else name
        super().__init__(named, shown, revision, str(self.device))

    def parameter_count(self, depth: int | None) -> int:
        return int(self._model.num_parameters())

    def _set_language(self, named: ExternalName) -> None:
        """Make the decoder begin with the target language's token, if the model has one."""
        settings, tokenizer = self._model.generation_config, self.tokenizer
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

    def _keep_from_overflowing(self, name: str, requested: str) -> None:
        """Keep T5, whose activations outgrow fp16, out of it, and watch other models in it."""
        is_t5 = "t5" in self._model.config.model_type
        if is_t5 and requested == "fp16":
            raise UserError(f"{name} is a T5, which overflows in fp16. Use auto, bf16 or fp32.")
        if is_t5 and self.precision == "fp16":
            self.precision = "fp32"
        # Weights load in the type that they were saved in, which must not decide the precision.
        if self.device.type == "cpu" or self._model.dtype != DTYPES[self.precision]:
            self._model.float()

        def refuse_overflow(_: Any, __: Any, logits: torch.Tensor) -> None:
            if not logits.isfinite().all():
                raise UserError(f"{name} overflows in fp16. Rerun with precision=fp32.")

        if self.precision == "fp16":
            self._model.get_output_embeddings().register_forward_hook(refuse_overflow)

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
            output = self._model.generate(
                **self._padded(sources), max_new_tokens=longest, **options
            )
        return list(output.tolist())

    def _forced_scores(self, sources: list[Tokens], targets: list[Tokens]) -> list[list[float]]:
        loaded = self.tokenizer.loaded
        end = loaded.eos_token_id if loaded.eos_token else loaded.sep_token_id  # FSMT's name
        ended = [[*row, end] for row in targets]
        following = self._padded(ended)["input_ids"]
        start = self._model.generation_config.decoder_start_token_id
        given = torch.nn.functional.pad(following[:, :-1], (1, 0), value=start)
        with self._running():
            inputs = {**self._padded(sources), "decoder_input_ids": given, "use_cache": False}
            logits = self._model(**inputs).logits.float()
            scores = logits.gather(2, following[..., None])[..., 0] - logits.logsumexp(2)
        return [row[: len(tokens)] for row, tokens in zip(scores.tolist(), ended, strict=True)]


def _commit(name: str) -> str:
    """Return a downloaded model's commit, which names the folder that its files are kept in."""
    config = import_extra("transformers.utils", "hub").cached_file(name, "config.json")
    return Path(config).parent.name
