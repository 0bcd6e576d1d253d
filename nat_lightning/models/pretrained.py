"""A released Hugging Face network, which `transformers` runs and we only train."""

from typing import Any

import torch
from torch import Tensor, nn

from nat_lightning.data.batch import is_content
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.network import Network
from nat_lightning.text.vocabulary import EOS, UNK

# Prepared data and batches reserve their first ids, so a released model's own come after those.
FIRST_ID = UNK + 1
IGNORED = -100  # the label at padding


class PretrainedNetwork(Network):
    """Holds a sequence-to-sequence model. Its state has that model's own names, each weight once.

    `target_start` is what the decoder is made to write first: a multilingual model's language.
    """

    def __init__(self, model: Any, tokenizer: Any, target_start: list[int]) -> None:
        nn.Module.__init__(self)  # it has none of our layers
        self.model, self._target_start = model, target_start
        self._pad, self._eos = tokenizer.pad_token_id, tokenizer.eos_token_id
        self._unk = tokenizer.unk_token_id
        self.architecture = Architecture.uniform(family=model.config.model_type)
        if model.config.model_type == "marian":
            self._keep_marians_constants()
        self.register_state_dict_post_hook(PretrainedNetwork._to_stored_names)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(PretrainedNetwork._from_stored_names)  # type: ignore[no-untyped-call]

    def _keep_marians_constants(self) -> None:
        """Freeze what Marian and CTranslate2 never store: positions, and the decoder's start."""
        for stack in (self.model.get_encoder(), self.model.get_decoder()):
            stack.embed_positions.requires_grad_(False)
        start = torch.tensor([self._pad])
        self.model.get_decoder().embed_tokens.weight.register_hook(
            lambda gradient: gradient.index_fill(0, start.to(gradient.device), 0)
        )

    def _first_names(self) -> dict[str, str]:
        """Give each of the model's tensors the first name of those that are tied to it."""
        first: dict[int, str] = {}
        tensors = self.model.state_dict(keep_vars=True).items()
        return {name: first.setdefault(id(tensor), name) for name, tensor in tensors}

    def _to_stored_names(self, state: dict[str, Tensor], prefix: str, _: Any) -> None:
        names = self._first_names()
        own = {name: state.pop(f"{prefix}model.{name}") for name in names}
        state.update({prefix + name: own[name] for name in names.values()})

    def _from_stored_names(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        names = self._first_names()
        own = {name: state.pop(prefix + name) for name in set(names.values())}
        state.update({f"{prefix}model.{name}": own[first] for name, first in names.items()})

    @property
    def device(self) -> torch.device:
        return self.output_weight.device

    @property
    def output_table(self) -> Any:
        return self.model.get_output_embeddings()

    @property
    def depth(self) -> int:
        config = self.model.config
        return int(getattr(config, "num_decoder_layers", None) or config.decoder_layers)

    def token_costs(self, source_lengths: Tensor, target_lengths: Tensor) -> Tensor:
        return torch.maximum(source_lengths, target_lengths)

    def logits_and_labels(self, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Run the model on a batch of ours, with each target framed as generation frames it."""
        source, following = source[:, 1:-1], target[:, 1:]  # a source has its own special tokens
        labels = self._own_ids(following, IGNORED).masked_fill(following == EOS, self._eos)
        for token in self._target_start:
            labels = nn.functional.pad(labels, (1, 0), value=token)
        start = self.model.generation_config.decoder_start_token_id
        given = nn.functional.pad(labels[:, :-1], (1, 0), value=start)
        output = self.model(
            input_ids=self._own_ids(source, self._pad),
            attention_mask=is_content(source),
            decoder_input_ids=given.masked_fill(given == IGNORED, self._pad),
            use_cache=False,
        )
        return output.logits, labels

    def _own_ids(self, tokens: Tensor, padding: int) -> Tensor:
        ids = torch.where(tokens == UNK, self._unk, tokens - FIRST_ID)
        return ids.masked_fill(~is_content(tokens), padding)
