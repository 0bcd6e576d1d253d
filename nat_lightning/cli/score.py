"""nat-score: score a file of hypotheses against a file of references."""

import argparse
import json
from pathlib import Path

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
    add("--no-ter", dest="ter", action="store_false", help="skip TER, the slowest score")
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
    options = vars(_parser().parse_args())
    config_dir, as_json = options.pop("config_dir"), options.pop("json")
    with reporting_errors():
        from nat_lightning.evaluation.file_scores import score_files, scores_as_text

        if config_dir is not None:
            use_config_dir(config_dir)
        scores = score_files(**options)
        print(json.dumps(scores) if as_json else scores_as_text(scores))
