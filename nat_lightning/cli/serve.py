"""nat-serve: models behind LibreTranslate's HTTP API."""

import argparse
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from nat_lightning.base.errors import UserError, import_extra
from nat_lightning.base.plugins import use_config_dir
from nat_lightning.base.settings import checked_argument, settings_of
from nat_lightning.base.terminal import reporting_errors
from nat_lightning.cli.parser import add_device_flags, add_settings, command_parser, given_settings
from nat_lightning.search.decoding import Decoding
from nat_lightning.server.requests import KEY_VARIABLE, Limits, read_key

_PACKAGES = "starlette", "uvicorn", "httptools", "python_multipart"


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "nat-serve", "Serve models over HTTP, with LibreTranslate's API and a page to try them."
    )
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+", help="a run, model or export for each direction")
    add("--host", default="127.0.0.1", help="the address to listen on (127.0.0.1)")
    add("--port", type=int, default=5000, help="0 takes any free port (5000)")
    key = parser.add_mutually_exclusive_group().add_argument
    key("--api-key-file", metavar="FILE", type=Path, help=f"require its key; or set {KEY_VARIABLE}")
    key("--api-key", metavar="KEY", help="require this key, which other users can see with ps")
    add(
        "--example",
        metavar="TEXT",
        action="append",
        default=[],
        help="the page's example, which everyone sees: once for each model, or '' for none",
    )
    add("--workers", type=int, metavar="N", help="batches of exports that run side by side")
    add("--config-dir", metavar="DIR", help="a folder whose plugins/ holds the models' own code")
    add_device_flags(parser)
    limits = parser.add_argument_group("limits")
    for name, each in settings_of(Limits).items():
        flag = f"--{name.replace('_', '-')}"
        limits.add_argument(flag, metavar="N", help=f"{each.help} ({each.default})")
    defaults = parser.add_argument_group("decoding settings for requests that give none")
    add_settings(defaults, Decoding)
    return parser


def main() -> None:
    with reporting_errors():
        options = _parser().parse_args()
        limits = Limits(**given_settings(options, Limits))
        key = read_key(options.api_key_file, options.api_key)
        checked_argument("--port", options.port, int, ge=0, le=65535)
        checked_argument("--workers", options.workers, int | None, ge=1, le=256)
        if len(options.example) not in (0, len(options.models)):
            raise UserError("Give --example once for each model, in the models' order.")
        if options.config_dir is not None:
            use_config_dir(options.config_dir)
        for package in _PACKAGES:
            import_extra(package, "serve")

        from nat_lightning.inference.loading import open_engine
        from nat_lightning.server.app import serve
        from nat_lightning.server.direction import Direction, Job
        from nat_lightning.server.routing import Router
        from nat_lightning.server.transport import listen

        with listen(options.host, options.port) as listener:
            directions, defaults = [], given_settings(options, Decoding)
            for path, example in zip_longest(options.models, options.example):
                engine = open_engine(path, options.device, options.precision, options.batch_tokens)
                try:
                    directions.append(direction := Direction(engine, defaults))
                    # So that no request is the first to fail.
                    direction.translate([Job(direction, direction.default, ["a"])])
                except UserError as fault:
                    raise UserError(f"Cannot serve {path}. {fault}") from None
                direction.public_example = example
                with suppress(ImportError):  # the small install cannot read a run
                    from nat_lightning.inference.model_paths import example_of_run

                    direction.example = direction.example or example_of_run(Path(path))
            serve(listener, Router(directions), limits, key, options.workers)
