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
    add("--int8", action="store_true", help="faster and smaller, for a little BLEU")
    add("--layers", type=int, metavar="K", help="exit at decoder layer K, and drop those above")
    add(
        "--shortlist",
        nargs=2,
        metavar=("SOURCE", "TARGET"),
        help="faster: try only the pieces that this parallel text makes likely for each sentence",
    )
    add("--config-dir", metavar="DIR", help="a folder whose plugins/ holds the model's own code")
    options = parser.parse_args()
    with reporting_errors():
        from nat_lightning.convert.to_onnx import export

        if options.config_dir is not None:
            use_config_dir(options.config_dir)
        out = options.out.expanduser()
        export(options.model, out, options.int8, options.layers, options.shortlist)
        say(f"The export is in {options.out}")
