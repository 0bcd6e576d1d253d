"""nat-score: score a file of hypotheses against a file of references."""

import argparse
import json
from pathlib import Path

from nat_lightning.base.errors import UserError
from nat_lightning.base.plugins import use_config_dir
from nat_lightning.base.terminal import reporting_errors
from nat_lightning.cli.parser import command_parser


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "nat-score", "BLEU with its 95% interval, chrF, chrF++ and TER, each with its signature."
    )
    add = parser.add_argument
    add("hypotheses", metavar="HYP", type=Path, help="translations, one for each line of REF")
    add(
        "references",
        metavar="REF",
        type=Path,
        help="text, compressed or not, XML or SGML; or a run folder, for its test set",
    )
    add(
        "--convention",
        choices=["sacrebleu", "tokenized", "compound"],
        help="sacrebleu, the default, takes raw text; the other two take tokenised text",
    )
    add(
        "--language",
        metavar="CODE",
        help="picks sacrebleu's tokenizer (REF's extension, as in test.zh)",
    )
    add("--lowercase", action="store_true", help="ignore case")
    add(
        "--baseline",
        metavar="FILE",
        type=Path,
        help="another system, for a paired significance test",
    )
    add("--encoding", metavar="NAME", help="of the files, such as cp1252 or utf-16 (UTF-8)")
    add("--hyp-encoding", metavar="NAME", help="of HYP and the baseline, if REF's is another")
    add("--no-ter", action="store_true", help="skip TER, the slowest score")
    add("--metric", metavar="NAME", action="append", default=[], help="one more; may be repeated")
    add("--source", metavar="FILE", type=Path, help="the source text, for a metric that reads it")
    add("--config-dir", metavar="DIR", help="a folder whose plugins/ holds your metrics")
    add("--split", choices=["valid", "test"], default="test", help="which set REF is (test)")
    add(
        "--out", metavar="DIR", type=Path, help="write the scores there, as a system for nat-report"
    )
    add("--system", metavar="NAME", help="that system's name (the folder's), or one in WMT's XML")
    add("--translator", metavar="NAME", help="whose references, where WMT's XML has several")
    add("--seed", metavar="N", type=int, help="its seed; a report averages the seeds of one name")
    add("--json", action="store_true", help="write one JSON object")
    return parser


def main() -> None:
    options = _parser().parse_args()
    with reporting_errors():
        from nat_lightning.evaluation.file_scores import NamedSystem, score_files, scores_as_text

        if options.config_dir is not None:
            use_config_dir(options.config_dir)
        system, is_xml = None, ".xml" in map(str.lower, options.hypotheses.suffixes)
        if options.out is not None:
            name = (options.system or "").strip() or options.out.resolve().name
            system = NamedSystem(name, options.out, options.seed)
        elif options.seed is not None or (options.system and not is_xml):
            raise UserError("--system and --seed describe a folder to write. Add --out DIR.")
        scores = score_files(
            options.hypotheses,
            options.references,
            source=options.source,
            split=options.split,
            metrics=options.metric,
            system=system,
            authors=(options.system, options.translator),
            convention=options.convention,
            language=options.language,
            lowercase=options.lowercase,
            baseline=options.baseline,
            ter=not options.no_ter,
            encoding=options.encoding,
            hypotheses_encoding=options.hyp_encoding,
        )
        print(json.dumps(scores) if options.json else scores_as_text(scores))
