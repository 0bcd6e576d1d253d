"""Our teacher in CTranslate2, the fastest autoregressive engine that we know of."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.data.shortlist import Shortlist
from nat_lightning.inference.backends.ctranslate2 import VOCABULARY_MAP
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.attention import Attention
from nat_lightning.layers.blocks import Residual
from nat_lightning.layers.network import Network
from nat_lightning.store.files import write_lines
from nat_lightning.text.vocabulary import BOS, EOS, PAD, UNK

_ACTIVATIONS = {"gelu": "GELU", "gelu_tanh": "GELUTanh", "relu": "RELU"}


def is_expressible(network: Network) -> bool:
    """Tell whether CTranslate2 can run it. That takes learned or rotary positions, not both."""
    return not network.architecture.rotary


@torch.no_grad()
def convert(network: Network, folder: Path, int8: bool) -> None:
    """Write the network as a CTranslate2 model whose tokens are our ids, as text.

    Rotary positions are left out, which leaves a model of the same shape.
    """
    specs, config = import_extra("ctranslate2", "benchmark").specs, network.architecture
    spec = specs.TransformerSpec(
        _stack_spec(specs, specs.TransformerEncoderSpec, config.of_encoder, config.encoder_heads),
        _stack_spec(
            specs, specs.TransformerDecoderSpec, config, config.decoder_heads, config.cross_heads
        ),
    )
    outputs = len(network.output_weight)
    source_embedding = network.source_embedding or network.embedding
    spec.encoder.embeddings[0].weight = _array(source_embedding.weight)
    spec.decoder.embeddings.weight = _array(network.embedding.weight[:outputs])
    spec.decoder.projection.weight = _array(network.output_weight)
    stacks: list[tuple[Any, Any]] = [(spec.encoder, network.encoder), (spec.decoder, network)]
    for theirs, ours in stacks:
        theirs.position_encodings.encodings = _array(ours.positions.table.weight)
        theirs.scale_embeddings = config.scaled_embeddings
        if ours.positions.norm is not None:
            _copy_norm(theirs.layernorm_embedding, ours.positions.norm)
        if isinstance(ours.norm, nn.LayerNorm):
            _copy_norm(theirs.layer_norm, ours.norm)
        for to, layer in zip(theirs.layer, ours.layers, strict=True):
            _copy_attention(to.self_attention, layer.self_attention, layer.around_self)
            if ours is network:
                _copy_attention(to.attention, layer.cross_attention, layer.around_cross)
            _copy_norm(to.ffn.layer_norm, layer.around_feed_forward.norm)
            _copy_linear(to.ffn.linear_0, layer.feed_forward[0])
            _copy_linear(to.ffn.linear_1, layer.feed_forward[2])

    spec.register_source_vocabulary(list(map(str, range(config.vocab_size))))
    spec.register_target_vocabulary(list(map(str, range(outputs))))
    tokens = spec.config
    tokens.bos_token, tokens.eos_token, tokens.unk_token = str(BOS), str(EOS), str(UNK)
    tokens.decoder_start_token = str(EOS if config.starts_from_eos else BOS)
    tokens.add_source_bos, tokens.add_source_eos = config.source_bos, True
    spec.validate()
    spec.optimize("int8" if int8 else None)
    spec.save(str(folder))


def add_vocabulary_map(shortlist: Shortlist, folder: Path) -> None:
    """Write a shortlist beside a converted model, in CTranslate2's form."""
    listed = [("", shortlist.common), *enumerate(shortlist.by_source)]  # "" is any source
    lines = (f"{key}\t{' '.join(str(x) for x in ids if x != PAD)}" for key, ids in listed)
    write_lines(folder / VOCABULARY_MAP, (line for line in lines if not line.endswith("\t")))


def _stack_spec(specs: Any, kind: Any, config: Architecture, *head_counts: tuple[int, ...]) -> Any:
    heads = config.width // config.head_width
    if any(count != heads for counts in head_counts for count in counts):
        raise UserError("CTranslate2 cannot run a pruned teacher. Time it with runtime=pytorch.")
    return kind(
        len(head_counts[0]),
        heads,
        pre_norm=config.pre_norm,
        no_final_norm=not config.final_norm,
        activation=getattr(specs.Activation, _ACTIVATIONS[config.activation]),
        layernorm_embedding=config.embedding_norm,
    )


def _array(weight: torch.Tensor) -> Any:
    return weight.numpy().copy()  # CTranslate2 quantises in place, and tied weights share memory


def _copy_norm(spec: Any, norm: nn.LayerNorm) -> None:
    spec.gamma, spec.beta = _array(norm.weight), _array(norm.bias)


def _copy_linear(spec: Any, *stacked: nn.Linear) -> None:
    spec.weight = torch.cat([each.weight for each in stacked]).numpy()
    spec.bias = torch.cat([each.bias for each in stacked]).numpy()


def _copy_attention(spec: Any, attention: Attention, residual: Residual) -> None:
    _copy_norm(spec.layer_norm, residual.norm)
    *inputs, output = spec.linear
    query, context = [attention.query], [attention.key, attention.value]
    for to, stacked in zip(
        inputs, [query + context] if len(inputs) == 1 else [query, context], strict=True
    ):
        _copy_linear(to, *stacked)
    _copy_linear(output, attention.output)
