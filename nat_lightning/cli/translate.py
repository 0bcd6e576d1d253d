"""nat-translate: standard input to standard output, by lines or as one document."""

import argparse
import sys
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast

from nat_lightning.base.errors import UserError
from nat_lightning.base.plugins import use_config_dir
from nat_lightning.base.terminal import reporting_errors
from nat_lightning.cli.parser import add_device_flags, add_setting, add_settings, command_parser
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.lines import Encoding, stream_lines

_LOADING = "device", "precision", "batch_tokens", "reranker", "reranker_prefix", "text", "compile"
_FOR_SCORING = "model", "score", "json", "text", "encoding", "device", "precision", "batch_tokens"


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "nat-translate",
        "Translate lines from standard input, in order, as they arrive; or a whole document.",
    )
    parser.epilog = (
        "Decoding settings that are left out take the model's own defaults. "
        "A plug-in's search adds its own as flags, such as --my-setting 3."
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model folder, a run folder or an export")
    add_settings(parser, Decoding)
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--document", action="store_true", help="translate a document's text, and keep the rest")
    mode("--trace", action="store_true", help="show what every layer writes in every pass")
    mode("--score", metavar="FILE", type=Path, help="score these translations of the input")
    add("--format", choices=["markdown", "html", "text"], help="of a --document (markdown)")
    repeated = partial(add, action="append", default=[])
    repeated("--protect", metavar="REGEX", help="do not translate its matches; may be repeated")
    repeated("--terms", metavar="FILE", type=Path, help="a term a line; a tab adds its translation")
    add("--config-dir", metavar="DIR", help="a folder whose plugins/ holds the model's own code")
    add("--reranker", metavar="MODEL", help="an autoregressive model to choose among the lengths")
    add("--reranker-prefix", metavar="TEXT", help="put before an external reranker's sources")
    add("--json", action="store_true", help="write JSON lines with scores and candidates")
    add("--text", choices=["raw", "tokenized", "segmented"], help="form of input and output (raw)")
    add("--encoding", metavar="NAME", help="of the input, such as cp1252; output is always UTF-8")
    add_device_flags(parser)
    add("--compile", action="store_true", help="use torch.compile and, on a GPU, CUDA graphs")
    return parser


def _options() -> dict[str, Any]:
    """Parse the command line. Plug-ins are imported only if it has a flag that is not ours."""
    parser = _parser()
    known, others = parser.parse_known_args()
    if known.config_dir is not None:
        use_config_dir(known.config_dir)
    if others:
        from nat_lightning.search.registry import own_settings

        for name, each in own_settings().items():
            add_setting(parser, name, each)
    options = vars(parser.parse_args())
    del options["config_dir"]
    if options["format"] and not options["document"]:
        raise UserError("--format names the format of a document. Add --document.")
    if options["score"] is not None:
        for name, value in options.items():
            if name not in _FOR_SCORING and value != parser.get_default(name):
                flag = name.replace("_", "-")
                raise UserError(f"--score does not search, so it has no --{flag}.")
    return options


def main() -> None:
    with reporting_errors():
        options = _options()
        from nat_lightning.documents.spans import SpanFinder
        from nat_lightning.inference import streams
        from nat_lightning.inference.decoding import checked_decoding
        from nat_lightning.inference.loading import open_engine
        from nat_lightning.inference.pipeline import Pipeline

        as_json, is_traced, targets = (options.pop(name) for name in ("json", "trace", "score"))
        terms = [term for path in options.pop("terms") for term in streams.read_terms(path)]
        finder = SpanFinder(options.pop("protect"), terms)
        format = options.pop("format") or "markdown"
        encoding = Encoding(options.pop("encoding"), "--encoding ")
        stdin, out = cast(BufferedIOBase, sys.stdin.buffer), sys.stdout.buffer
        document = streams.read_document(stdin, encoding) if options.pop("document") else None

        engine = open_engine(options.pop("model"), **{name: options.pop(name) for name in _LOADING})
        blocks = stream_lines(stdin, "standard input", encoding=encoding)
        if targets is not None:
            streams.write_scores(engine, blocks, targets, encoding, out, as_json)
            return
        pipeline = Pipeline(
            engine, checked_decoding(engine.model, engine.reranker, options), finder
        )
        if document is not None:
            streams.write_document(pipeline, document, format, out, as_json)
        else:
            streams.write_lines(pipeline, blocks, out, as_json, is_traced)
