"""Fits a run's config to its `init_from`, whose width, tokenizer and switches it takes over."""

from pathlib import Path
from typing import Any

from nat_lightning.errors import UserError, warn
from nat_lightning.inference.model import Model
from nat_lightning.layers.architecture import Architecture

_DEPTHS = ("encoder_layers", "decoder_layers")


def adopt_parent(config: dict[str, Any], typed: dict[str, str]) -> None:
    """Change `config` to suit the parent, and refuse what the user typed against it."""
    parent = Model.load(Path(config["init_from"]))
    theirs, network, data = parent.module.architecture, config["model"]["network"], config["data"]
    if data["src"] and data["tgt"] and f"{data['src']}-{data['tgt']}" != parent.direction:
        raise UserError(
            f"init_from translates {parent.direction}, and its vocabulary comes with it, "
            f"but the corpus is {data['src']}-{data['tgt']}."
        )
    for key in ("data.vocab_size", "data.tokenizer", "data.codes", "data.lowercase"):
        if key in typed:
            warn(f"{key} has no effect: the tokenizer comes with init_from.")
    config["size"] |= _size(config["size"], theirs, network["family"], typed)
    # Copied weights mean the same only under the same switches.
    network |= {"pre_norm": theirs.pre_norm, "rotary": theirs.rotary, "soft_copy": theirs.soft_copy}
    if theirs.feedback != "none" or theirs.fused_positions:
        network["residual_fusion"] = theirs.residual_fusion
    if network["family"] == theirs.family:
        network |= {k: v for k, v in theirs.options.items() if f"model.network.{k}" not in typed}


def _size(
    own: dict[str, int], parent: Architecture, family: str, typed: dict[str, str]
) -> dict[str, int]:
    """Return the parent's size, with the depths that this run asks for."""
    size = {
        "width": parent.width,
        "ffn_width": parent.ffn_width,
        "heads": parent.width // parent.head_width,
        "encoder_layers": len(parent.encoder_heads),
        "decoder_layers": parent.decoder_layers,
    }
    differing = [key for key in size if own[key] != size[key]]
    if differing == ["decoder_layers"] and family != parent.family:
        return own  # a preset gives this family its own decoder
    for key in differing:
        is_typed = bool({"size", f"size.{key}"} & typed.keys())
        if key in _DEPTHS and (is_typed or {"depth", "system"} & typed.keys()):
            size[key] = own[key]
        elif is_typed:
            raise UserError(
                f"size.{key}={own[key]} differs from the {size[key]} of init_from. "
                "Leave it out: only the number of layers can change."
            )
    return size
