"""nat-export: a parallel model as a self-contained ONNX Runtime model."""

from pathlib import Path

from nat_lightning.base.plugins import use_config_dir
from nat_lightning.base.terminal import reporting_errors, say
from nat_lightning.cli.parser import command_parser


def main() -> None:
    parser = command_parser(
        "nat-export", "Write a model for ONNX Runtime on the CPU. It loads like any other model."
    )
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="a model folder or a run folder")
    add("out", metavar="OUT", type=Path, help="the folder to write")
    add("--int8", action="store_true", help="the fastest export that costs little BLEU")
    add("--layers", type=int, metavar="K", help="exit at decoder layer K, and drop those above")
    shortlist = parser.add_mutually_exclusive_group().add_argument
    shortlist(
        "--shortlist",
        nargs=2,
        metavar=("SOURCE", "TARGET"),
        help="try only the pieces that this parallel text makes likely, and not the run's own list",
    )
    shortlist("--no-shortlist", action="store_true", help="choose from the whole vocabulary")
    add("--config-dir", metavar="DIR", help="a folder whose plugins/ holds the model's own code")
    options = parser.parse_args()
    with reporting_errors():
        from nat_lightning.evaluation.checked_export import export
        from nat_lightning.report.console_tables import print_export

        if options.config_dir is not None:
            use_config_dir(options.config_dir)
        out = options.out.expanduser()
        shortcuts = options.layers, options.shortlist, options.no_shortlist
        if trials := export(options.model, out, options.int8, *shortcuts):
            print_export(*trials)
        say(f"The export is in {options.out}")
