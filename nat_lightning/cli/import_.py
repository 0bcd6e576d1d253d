"""nat-import: a fairseq checkpoint as a model folder."""

from argparse import BooleanOptionalAction
from pathlib import Path

from nat_lightning.base.terminal import reporting_errors, say
from nat_lightning.cli.parser import command_parser


def main() -> None:
    parser = command_parser(
        "nat-import", "Turn a fairseq checkpoint into a model folder. fairseq is not needed."
    )
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", type=_path, help="a .pt file that fairseq wrote")
    add("out", metavar="OUT", type=_path, help="the folder to write")
    add(
        "--dictionaries",
        metavar="DIR",
        type=_path,
        help="the folder with dict.SRC.txt and dict.TGT.txt; by default the checkpoint's",
    )
    add("--src", metavar="LANG", help="the source language; by default the checkpoint's")
    add("--tgt", metavar="LANG", help="the target language; by default the checkpoint's")
    add(
        "--codes",
        metavar="FILE",
        type=_path,
        help="subword-nmt or fastBPE codes, or a SentencePiece .model, for translating raw text",
    )
    for flag, step in (("--moses", "Moses-tokenised"), ("--lowercase", "lower-cased")):
        add(
            flag,
            action=BooleanOptionalAction,
            help=f"whether the training text was {step}; by default as the dictionaries suggest",
        )
    add("--arch", metavar="NAME", help="the architecture of which a fork's is only another size")
    add(
        "--training-only",
        metavar="NAMES",
        default="",
        help="a fork's options, separated by commas, that do not change how the model translates",
    )
    options = parser.parse_args()
    with reporting_errors():
        from nat_lightning.convert.from_fairseq import (
            how_text_is_read,
            import_checkpoint,
            save_import,
        )
        from nat_lightning.store.ownership import require_place_for

        out = options.out
        require_place_for(out, "model")
        model = import_checkpoint(
            options.checkpoint,
            options.dictionaries or options.checkpoint.parent,
            options.src,
            options.tgt,
            options.codes,
            moses=options.moses,
            lowercase=options.lowercase,
            arch=options.arch,
            training_only=options.training_only.split(","),
        )
        save_import(model, out.resolve())
        say(how_text_is_read(model.tokenizer))
        say(f"The {model.direction} {model.card.name} model is in {out}")


def _path(text: str) -> Path:
    return Path(text).expanduser()
