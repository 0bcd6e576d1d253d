"""The argument parser that every command with flags starts from."""

import argparse
from typing import Any, Literal, get_args, get_origin

from nat_lightning.base.settings import Setting, settings_of
from nat_lightning.version import __version__


def command_parser(name: str, description: str) -> argparse.ArgumentParser:
    """Make a parser with `--help` and `--version` that takes no abbreviated flags."""
    parser = argparse.ArgumentParser(prog=name, description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"nat-lightning {__version__}")
    return parser


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    """Add --device, --precision and --batch-tokens."""
    add = parser.add_argument
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N (auto)")
    add("--precision", default="fp32", choices=["fp32", "auto", "bf16", "fp16"], help="(fp32)")
    add("--batch-tokens", type=int, metavar="N", help="source tokens in a batch")


def add_setting(parser: argparse._ActionsContainer, name: str, setting: Setting) -> None:
    """Add a flag for a declared setting. It is None unless it is given."""
    flag = f"--{name.replace('_', '-')}"
    text = setting.help.replace("%", "%%")
    if setting.type is bool:
        parser.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
    elif get_origin(setting.type) is Literal:
        parser.add_argument(flag, choices=get_args(setting.type), help=text)
    else:
        parser.add_argument(flag, metavar=name.rpartition("_")[2].upper(), help=text)


def add_settings(parser: argparse._ActionsContainer, kind: type) -> None:
    """Add a flag for each setting of a `settings` class."""
    for name, each in settings_of(kind).items():
        add_setting(parser, name, each)


def given_settings(options: argparse.Namespace, kind: type) -> dict[str, Any]:
    """Return the settings of a `settings` class whose flags were given, as text for it to check."""
    values = {name: getattr(options, name) for name in settings_of(kind)}
    return {name: value for name, value in values.items() if value is not None}
