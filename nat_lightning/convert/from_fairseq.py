"""Imports a fairseq checkpoint: its weights are renamed into one of our own networks."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from nat_lightning.base.errors import UserError
from nat_lightning.convert.fairseq_checkpoint import Checkpoint
from nat_lightning.convert.fairseq_options import KINDS, describe_checkpoint
from nat_lightning.data.formats.fairseq import RESERVED, read_dictionary
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.layers.network import Network
from nat_lightning.layers.positions import FAIRSEQ_FIRST_POSITION
from nat_lightning.models.families import build_network
from nat_lightning.store.ownership import described_checksums
from nat_lightning.text.languages import base_language
from nat_lightning.text.listed_pieces import (
    CONTINUES,
    UNKNOWN,
    WORD_START,
    ListedPieces,
    Segmenter,
    read_codes,
    require_own_codes,
)
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.vocabulary import UNK
from nat_lightning.text.words import WordRules

# What our reserved ids are in fairseq, whose mask is unk. The list of pieces begins with unk.
_OUR_RESERVED = ["<pad>", "<s>", "</s>", UNKNOWN]
_ELIDED = r"\w+&apos;|&apos;\w+"
_CODES_NAMES = ("code", "codes", "bpe.codes", "bpecodes", "sentencepiece.bpe.model")


@dataclass(frozen=True)
class Dictionary:
    """One language's dict.LANG.txt."""

    path: Path
    pieces: list[str]  # by fairseq's id
    counts: dict[str, int]

    @classmethod
    def read(cls, folder: Path, language: str) -> "Dictionary":
        """Read the dictionary of `language` in `folder`."""
        path = folder / f"dict.{language}.txt"
        if not path.is_file():
            raise UserError(
                f"{path} does not exist. Give the data-bin that the model was trained on as "
                "--dictionaries, and its languages as --src and --tgt."
            )
        pieces, counts = read_dictionary(path)
        piece, times = Counter(pieces).most_common(1)[0]
        if times > 1:
            raise UserError(f"{path} gives {piece} a second id, which is not implemented.")
        return cls(path, pieces, dict(zip(pieces[len(RESERVED) :], counts, strict=True)))

    def reindexed(self, name: str, table: Tensor, pieces: list[str]) -> Tensor:
        """Reorder a table's rows by our ids. A piece that it lacks gets unk's row."""
        if len(table) != len(self.pieces):
            raise UserError(
                f"{self.path} has {len(self.pieces):,} symbols with the four reserved ones, but "
                f"{name} has {len(table):,} rows. It must be the one from training."
            )
        ids = {piece: index for index, piece in enumerate(self.pieces)}
        rows = [ids.get(piece, ids[UNKNOWN]) for piece in (*_OUR_RESERVED, *pieces)]
        return table[torch.tensor(rows)]


def joint_tokenizer(
    source: Dictionary,
    target: Dictionary,
    languages: tuple[str, str],
    codes_path: Path | None,
    moses: bool | None,
    lowercase: bool | None,
) -> Tokenizer:
    """Make the tokenizer for both sides. What is not given is judged from the dictionaries."""
    # The source's own pieces come last, so that the output layer can leave them out.
    pieces = list(dict.fromkeys([UNKNOWN, *target.counts, *source.counts]))
    starts = sum(piece.startswith(WORD_START) for piece in pieces)
    continued = sum(piece.endswith(CONTINUES) for piece in pieces)
    marker = WORD_START if starts > continued else CONTINUES
    beside = (source.path.with_name(name) for name in _CODES_NAMES)
    codes_path = codes_path or next((path for path in beside if path.is_file()), None)
    codes = read_codes(codes_path) if codes_path else None
    if codes is not None and isinstance(codes, Segmenter) != (marker == WORD_START):
        raise UserError(
            f"{codes_path} does not write the {marker} pieces of {source.path}. "
            "A SentencePiece model's name must end in .model."
        )
    if codes_path is not None:
        # The right codes leave a dictionary's whole words, and the ends of its words, in one piece.
        whole = (p for p in pieces if (p[0] == marker if starts > continued else marker not in p))
        require_own_codes(codes_path, whole, marker, f"the text of {source.path}")
    if moses is None:
        marks = {"&apos;", "&quot;", "@-@"} & {piece.removeprefix(WORD_START) for piece in pieces}
        moses = marker == CONTINUES or bool(marks)
    words = ([piece.removeprefix(WORD_START) for piece in each.counts] for each in (source, target))
    tags = [tag for tag in languages if base_language(tag) != tag]
    knows = bool(tags) and not any(
        tag in tags and _has_loose_apostrophes(each, tag)
        for tag, each in zip(languages, (source, target), strict=True)
    )
    rules = WordRules(*languages, moses=moses, knows_languages=knows).as_seen_in(*words)
    if lowercase is not None:
        rules = replace(rules, lowercase=lowercase)
    return Tokenizer(rules, ListedPieces(marker, codes, pieces))


def how_text_is_read(tokenizer: Tokenizer) -> str:
    """Tell the user what was judged from the dictionaries."""
    if not tokenizer.subwords.can_segment:
        return "Without --codes, the model reads only a data-bin or text that is cut into subwords."
    rules = tokenizer.rules
    return (
        f"Raw text will {'be' if rules.moses else 'not be'} Moses-tokenised, and will "
        f"{'be lower-cased' if rules.lowercase else 'keep its case'}. "
        "If that is wrong, import to another folder with --[no-]moses or --[no-]lowercase."
    )


def _has_loose_apostrophes(dictionary: Dictionary, tag: str) -> bool:
    """Tell whether Moses cut `l ' eau`, as it does when given `fra` in place of `fr`."""
    counts = {piece.removeprefix(WORD_START): n for piece, n in dictionary.counts.items()}
    attached = sum(n for piece, n in counts.items() if re.fullmatch(_ELIDED, piece))
    return base_language(tag) in ("en", "fr", "it") and counts.get("&apos;", 0) > attached


_SOURCE, _TARGET = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
_OUTPUT = "decoder.output_projection.weight"
# Our names as fairseq's, by replacing each pattern in turn.
_RENAMED = {
    r"^source_embedding": "encoder.embed_tokens",
    r"^(?!encoder\.)": "decoder.",
    r"\.embedding\.": ".embed_tokens.",
    r"output_embedding": "output_projection",
    r"positions\.table": "embed_positions",
    r"positions\.norm": "layernorm_embedding",
    r"length_head\.classifier": "embed_length",
    r"fusions\.(\d+)\.linear": r"layerwise_concat_linears.\1",
    r"around_self\.norm": "self_attn_layer_norm",
    r"around_cross\.norm": "encoder_attn_layer_norm",
    r"around_feed_forward\.norm": "final_layer_norm",
    r"\.norm\.": ".layer_norm.",
    r"self_attention": "self_attn",
    r"cross_attention": "encoder_attn",
    r"attn\.(q|k|v|out)(?:uery|ey|alue|put)": r"attn.\1_proj",
    r"feed_forward\.0": "fc1",
    r"feed_forward\.2": "fc2",
}
# Names that earlier versions of fairseq wrote, as its present ones.
_OLD_NAMES = {
    r"^decoder\.embed_out$": _OUTPUT,
    r"layer_norms\.0": "self_attn_layer_norm",
    r"^(decoder\..*)layer_norms\.1": r"\1encoder_attn_layer_norm",
    r"layer_norms\.[12]": "final_layer_norm",
}
# Version numbers, and what sinusoidal positions store of themselves.
_NOT_WEIGHTS = re.compile(r"(en|de)coder\.(version|embed_positions\.(_float_tensor|weights))")


def import_checkpoint(
    path: Path,
    dictionaries: Path,
    src: str | None = None,
    tgt: str | None = None,
    codes: Path | None = None,
    *,
    moses: bool | None = None,
    lowercase: bool | None = None,
    arch: str | None = None,
    training_only: Collection[str] = (),
) -> Model:
    """Make the model that computes what fairseq does with this checkpoint and dictionaries."""
    if arch not in (None, *KINDS):
        raise UserError(f"--arch must be one of {', '.join(KINDS)}, not {arch}.")
    checkpoint = Checkpoint.read(path)
    architecture, card = describe_checkpoint(checkpoint, arch, training_only)
    languages = _languages(checkpoint, src, tgt)
    source, target = (Dictionary.read(dictionaries, language) for language in languages)
    tokenizer = joint_tokenizer(source, target, languages, codes, moses, lowercase)

    weights, pieces = _present_names(checkpoint.weights), tokenizer.pieces[UNK:]
    tying = ("share_all_embeddings", "share_decoder_input_output_embed")
    if _TARGET in weights and any(map(checkpoint.options.get, tying)):
        weights.setdefault(_OUTPUT, weights[_TARGET])
    _require_present([_SOURCE, _TARGET, _OUTPUT], weights)
    for name, dictionary in ((_SOURCE, source), (_TARGET, target), (_OUTPUT, target)):
        weights[name] = dictionary.reindexed(name, weights[name], pieces)
    for name in (_SOURCE, _OUTPUT):  # a shared table is stored under each of its names
        if torch.equal(weights[name], weights[_TARGET]):
            del weights[name]
    network = build_network(
        replace(
            architecture,
            vocab_size=len(tokenizer),
            output_size=len(target.pieces) + 1,  # with the mask
            separate_source=_SOURCE in weights,
            untied_output=_OUTPUT in weights,
        )
    )
    if architecture.of_encoder.embedding_norm and not architecture.embedding_norm:
        # fairseq's parallel decoder makes this norm, but never runs it.
        weights = {k: v for k, v in weights.items() if not k.startswith("decoder.layernorm_emb")}
    _load_weights(network, weights)
    counts = [source.counts.get(piece, 0) for piece in tokenizer.pieces]
    return Model(network.eval(), tokenizer, card, source_counts=counts)


def save_import(model: Model, folder: Path) -> None:
    """Save the model, unless the folder holds another. So a stopped import can be rerun."""
    if present := described_checksums(folder, "model"):
        with TemporaryDirectory() as scratch:
            model.save(Path(scratch))
            if described_checksums(Path(scratch), "model") != present:
                raise UserError(f"{folder} exists and holds another model. Choose another folder.")
    model.save(folder)


def _languages(checkpoint: Checkpoint, src: str | None, tgt: str | None) -> tuple[str, str]:
    own_src, own_tgt = (checkpoint.options.get(f"{side}_lang") for side in ("source", "target"))
    src, tgt = src or own_src, tgt or own_tgt
    if not (src and tgt):
        raise UserError("The checkpoint does not name its languages. Add --src and --tgt.")
    if own_src != own_tgt and (src == own_tgt or tgt == own_src):
        raise UserError(f"The checkpoint translates {own_src}-{own_tgt}, not {src}-{tgt}.")
    return str(src), str(tgt)


def _replaced(name: str, patterns: dict[str, str]) -> str:
    for pattern, replacement in patterns.items():
        name = re.sub(pattern, replacement, name)
    return name


def _present_names(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert the weights to fp32, and rename them as fairseq 0.12 does."""
    weights = {}
    for name, tensor in stored.items():
        if _NOT_WEIGHTS.fullmatch(name):
            continue
        if not (tensor.is_floating_point() and tensor.isfinite().all()):
            raise UserError(f"The checkpoint's {name} is not all finite floating-point numbers.")
        if ".in_proj_" in name:
            for part, rows in zip("qkv", tensor.float().tensor_split(3), strict=True):
                weights[name.replace(".in_proj_", f".{part}_proj.")] = rows
        else:
            weights[_replaced(name, _OLD_NAMES)] = tensor.float()
    return weights


def _load_weights(network: Network, weights: dict[str, Tensor]) -> None:
    """Give the network every one of the weights, and refuse any that is left over or missing."""
    ours = network.state_dict()
    names = {_replaced(name, _RENAMED): name for name in ours}
    if unused := [name for name in weights if name not in names]:
        raise UserError(f"The checkpoint has tensors that are not implemented: {_listed(unused)}.")
    _require_present(list(names), weights)
    for theirs, name in names.items():
        tensor, shape = weights[theirs], ours[name].shape
        if theirs.endswith("embed_positions.weight"):
            tensor = tensor[FAIRSEQ_FIRST_POSITION:][: shape[0]]
        if tensor.shape != shape:
            raise UserError(
                f"The checkpoint's {theirs} has the shape {list(tensor.shape)}, "
                f"where its options imply {list(shape)}."
            )
        ours[name].copy_(tensor)


def _require_present(names: list[str], weights: dict[str, Tensor]) -> None:
    if missing := [name for name in names if name not in weights]:
        raise UserError(f"The checkpoint lacks tensors that its options imply: {_listed(missing)}.")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
