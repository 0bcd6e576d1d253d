"""Turns a fairseq model's options into our architecture, and refuses those that we lack."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.convert.fairseq_checkpoint import Checkpoint
from nat_lightning.inference.folder import ModelCard
from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.positions import FAIRSEQ_FIRST_POSITION
from nat_lightning.search.decoding import Decoding


@dataclass(frozen=True)
class _Kind:
    """One of fairseq's model classes: the sizes that it registers, and how it is used here."""

    name: str
    sizes: tuple[str, ...]
    decoding: Decoding
    unsupported: tuple[str, ...] = ()  # options that its code treats otherwise than ours


_SIZES = ("", "_wmt_en_de", "_iwslt_de_en")
_BIG = ("_vaswani_wmt_en_de_big", "_vaswani_wmt_en_fr_big", "_wmt_en_de_big", "_wmt_en_de_big_t2t")
_UNSUPPORTED_IN_GLAT = ("decoder_normalize_before", "layernorm_embedding")
KINDS = {
    "transformer": _Kind("at", (*_SIZES, *_BIG, "_tiny"), Decoding(beam=5)),
    "nonautoregressive_transformer": _Kind("nat", _SIZES, Decoding()),
    "cmlm_transformer": _Kind("cmlm", _SIZES, Decoding(iterations=10, kept_scores="keep")),
    "layer_glat": _Kind("layerglat", _SIZES, Decoding(), _UNSUPPORTED_IN_GLAT),
    "glancing_transformer": _Kind("glat", _SIZES, Decoding(), _UNSUPPORTED_IN_GLAT),
}
_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_accurate": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
}
# Each of these changes what a model computes, unless it is off.
_UNSUPPORTED = (
    *("adaptive_input", "adaptive_softmax_cutoff", "base_layers", "char_inputs"),
    *("cross_self_attention", "no_cross_attention", "merge_src_tgt_embed", "src_embedding_copy"),
    *("encoder_layers_to_keep", "decoder_layers_to_keep", "quant_noise_pq", "quant_noise_scalar"),
    *("encoder_xformers_att_config", "decoder_xformers_att_config", "quantization_config_path"),
    *("scale_attn", "scale_fc", "scale_heads", "scale_resids"),
    *("ctc", "layerwise_preds", "fixed_cmlm_ratio"),
)
_FIXED = {"pad": 1, "eos": 2, "unk": 3, "pred_length_type": "mean"}
# The other options of these models, which are read below or matter only in training.
_KNOWN = """_name arch activation_fn activation_dropout attention_dropout dropout relu_dropout
    adaptive_length adaptive_softmax_dropout adaptive_softmax_factor apply_bert_init attention_heads
    base_shuffle base_sublayers checkpoint_activations embed_dim embed_path export ffn_embed_dim
    fixed_glat_layer fixed_glat_ratio glat_mask_strategy glat_schedule inference_layer input_dim
    label_smoothing layer_loss_weights layer_max_iter layerdrop layernorm_embedding layers
    learned_pos length_loss_factor max_source_positions max_target_positions min_params_to_wrap
    ngram_predictor no_decoder_final_norm no_scale_embedding no_seed_provided normalize_before
    no_token_positional_embeddings offload_activations output_dim pred_length_offset
    quant_noise_pq_block_size random_glat_ratio sg_length_pred share_all_embeddings
    share_decoder_input_output_embed tie_adaptive_proj tie_adaptive_weights ctc_upsample_scale"""
_LONGEST_OUTPUT = 201  # fairseq-generate's 200 tokens, and eos
_LONGEST_SOURCE = 254  # as many tokens as the classes of an absolute length allow a target


def describe_checkpoint(
    checkpoint: Checkpoint, arch: str | None, training_only: Collection[str] = ()
) -> tuple[Architecture, ModelCard]:
    """Return the checkpoint's architecture and card, without the fields that its tables decide.

    `arch` is the key of `KINDS` to read it as, if not the one that it names. `training_only`
    names the options of a fork that the user knows to leave translation as it is.
    """
    options = checkpoint.options
    kind = KINDS[arch] if arch else _kind_of(options.get("arch"))
    _require_implemented(options, kind)
    _refuse_unknown(checkpoint, training_only)
    encoder, decoder = _stack(checkpoint, "encoder"), _stack(checkpoint, "decoder")
    is_parallel = kind.name != "at"
    if is_parallel:
        decoder["embedding_norm"] = False  # fairseq's parallel decoder has that norm, but skips it
    encoder_heads, heads = (
        (_size(options, f"{stack}_attention_heads"),) * _size(options, f"{stack}_layers")
        for stack in ("encoder", "decoder")
    )
    architecture = Architecture(
        family="parallel" if is_parallel else "autoregressive",
        vocab_size=0,
        width=_size(options, "decoder_embed_dim"),
        encoder_heads=encoder_heads,
        decoder_heads=heads,
        cross_heads=heads,
        dropout=float(options.get("dropout") or 0),
        rotary=False,
        soft_copy=False,
        feedback="held" if kind.name == "layerglat" else "none",
        max_positions=_max_positions(checkpoint),
        activation=_ACTIVATIONS[options.get("activation_fn") or "relu"],
        scaled_embeddings=not options.get("no_scale_embedding"),
        encoder={key: value for key, value in encoder.items() if value != decoder[key]},
        absolute_length=is_parallel and not options.get("pred_length_offset"),
        source_bos=is_parallel,
        starts_from_eos=not is_parallel,
        least_length_cap=0 if is_parallel else _LONGEST_OUTPUT,
        mask_in_softmax=False,
        scored_ends=kind.name == "nat",
        **decoder,
    )
    exit_layer = int(options.get("inference_layer", -1)) % len(heads) + 1
    return architecture, ModelCard(
        name=kind.name,
        max_length=min(architecture.max_positions - 2, _LONGEST_SOURCE),
        decoding=replace(kind.decoding, layers=exit_layer if exit_layer < len(heads) else None),
        iterative=kind.name in ("cmlm", "layerglat"),
        early_exit=kind.name == "layerglat",
    )


def _kind_of(arch: Any) -> _Kind:
    for name, kind in KINDS.items():
        if arch in (name + size for size in kind.sizes):
            return kind
    raise UserError(
        f"The architecture {arch} is not implemented. Those that are: {', '.join(KINDS)}. "
        "If yours is only another size of one of them, name that one with --arch."
    )


def _require_implemented(options: dict[str, Any], kind: _Kind) -> None:
    width = _size(options, "decoder_embed_dim")
    fixed = _FIXED | {"task": "translation" if kind.name == "at" else "translation_lev"}
    fixed |= dict.fromkeys(("encoder_embed_dim", "decoder_input_dim", "decoder_output_dim"), width)
    refused = [key for key in (*_UNSUPPORTED, *kind.unsupported) if options.get(key)]
    refused += [key for key in fixed if str(options.get(key) or fixed[key]) != str(fixed[key])]
    if (options.get("activation_fn") or "relu") not in _ACTIVATIONS:
        refused.append("activation_fn")
    if any(repeats != 1 for repeats in options.get("layer_max_iter") or ()):
        refused.append("layer_max_iter")
    if refused:
        only = {key: f" (only {value} is)" for key, value in fixed.items()}
        listed = (_flag(key, options[key]) + only.get(key, "") for key in refused)
        raise UserError(
            f"The checkpoint has options that are not implemented: {', '.join(listed)}."
        )


def _refuse_unknown(checkpoint: Checkpoint, training_only: Collection[str]) -> None:
    """Refuse the options that a fork has added to the model, since we cannot know what they do."""
    if checkpoint.other_keys is None:
        return
    known = {*checkpoint.other_keys, *_KNOWN.split(), *_FIXED}
    known |= {name.replace("-", "_") for name in training_only}
    unknown = [
        key
        for key, value in checkpoint.options.items()
        if value and not {key, key.removeprefix("encoder_").removeprefix("decoder_")} & known
    ]
    if unknown:
        flags = ", ".join(_flag(key, checkpoint.options[key]) for key in unknown)
        raise UserError(
            f"fairseq's own model has no {flags}. If that affects training alone, add "
            f"--training-only {','.join(unknown)}, and compare some translations with your fork's."
        )


def _flag(key: str, value: Any) -> str:
    return f"--{key.replace('_', '-')}" + ("" if value is True else f" {value}")


def _size(options: dict[str, Any], key: str) -> int:
    if not str(options.get(key)).isdecimal() or int(options[key]) < 1:
        raise UserError(f"The checkpoint's options give no size for {_flag(key, True)}.")
    return int(options[key])


def _stack(checkpoint: Checkpoint, stack: str) -> dict[str, Any]:
    """Return the fields of `Architecture` in which the encoder and the decoder can differ."""
    options = checkpoint.options
    is_pre_norm = bool(options.get(f"{stack}_normalize_before"))
    # fairseq added the final norms later, and tells such checkpoints by a version.
    version = checkpoint.weights.get(f"{stack}.version")
    is_early = version is None or float(version[0]) < (2 if stack == "encoder" else 2.5)
    has_no_norm = is_early or (stack == "decoder" and options.get("no_decoder_final_norm"))
    positions = "learned" if options.get(f"{stack}_learned_pos") else "sinusoidal"
    width, heads = (_size(options, f"{stack}_{key}") for key in ("embed_dim", "attention_heads"))
    return {
        "ffn_width": _size(options, f"{stack}_ffn_embed_dim"),
        "head_width": width // heads,
        "pre_norm": is_pre_norm,
        "final_norm": not (is_pre_norm and has_no_norm),
        "positions": "none" if options.get("no_token_positional_embeddings") else positions,
        "embedding_norm": bool(options.get("layernorm_embedding")),
    }


def _max_positions(checkpoint: Checkpoint) -> int:
    """Return the shorter learned table's length, rounded down to the compiled buckets' step."""
    lengths = [
        len(table) - FAIRSEQ_FIRST_POSITION
        for name, table in checkpoint.weights.items()
        if name.endswith(".embed_positions.weight")
    ]
    return min(lengths, default=1024) // 8 * 8
