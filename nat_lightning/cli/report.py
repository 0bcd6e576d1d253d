"""nat-report: one page, with figures and tables beside it, from any runs or sweeps."""

from pathlib import Path

from nat_lightning.base.terminal import reporting_errors
from nat_lightning.cli.parser import command_parser


def main() -> None:
    parser = command_parser(
        "nat-report", "Write index.html, figures (PNG, PDF) and tables (Markdown, LaTeX, CSV)."
    )
    add = parser.add_argument
    add(
        "runs", nargs="+", type=Path, metavar="RUN_OR_SWEEP", help="searched for runs, at any depth"
    )
    add("--out", required=True, type=Path, metavar="DIR", help="the folder to write")
    add("--baseline", metavar="SYSTEM", help="to test the others against (the simplest model)")
    add(
        "--decoding",
        default="",
        metavar="SETTING",
        help="at which to rank the systems, as in 'T=4' (the one that most share)",
    )
    add(
        "--name",
        nargs=2,
        action="append",
        default=[],
        metavar=("SYSTEM", "NAME"),
        help="what to call a model, a system or the run in a folder; may be repeated",
    )
    add(
        "--compare",
        nargs=2,
        metavar="SYSTEM",
        help="two outputs to set side by side, as in: at 'cmlm T=4' "
        "(the baseline and the best other system)",
    )
    options = parser.parse_args()
    with reporting_errors():
        from nat_lightning.report.page import PAGE, write_report

        out = options.out.expanduser()
        choices = options.baseline, options.name, options.compare, options.decoding
        write_report(options.runs, out, *choices)
        print(out / PAGE)
