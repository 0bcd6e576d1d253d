"""The schema as text: each command's `--help`, and the tables of docs/config.md.

`python -m nat_lightning.config.reference docs/config.md` rewrites the tables.
"""

import json
import re
import shutil
import sys
import textwrap
from itertools import groupby
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import OmegaConf

from nat_lightning.base.settings import Setting
from nat_lightning.config.composition import Composer
from nat_lightning.config.schema import COMMANDS, MODEL_ALIASES
from nat_lightning.store.run_folder import flatten

_TABLE = re.compile(r"(<!-- keys of (\w+)(?:: ([\w.]+))? -->\n).*?(<!-- end -->)", re.DOTALL)
_FLAGS = {
    "-m key=a,b": "Sweep: run one job for each value, or each combination of values.",
    "--config-dir DIR": "Also use the YAML files in DIR, and the plug-ins in DIR/plugins.",
    "--cfg job --resolve": "Print the config, and run nothing.",
    "--version": "Print the version of nat-lightning.",
    "--hydra-help": "List Hydra's other flags.",
}
_HELP_COLUMN = 36


def help_page(composer: Composer, arguments: list[str]) -> str:
    """Write a command's `--help`: its examples, groups and keys, as `arguments` set them."""
    name, command = f"nat-{composer.command}", COMMANDS[composer.command]
    width = max(80, min(shutil.get_terminal_size().columns, 120))
    with composer.composed(arguments, RunMode.MULTIRUN) as composed:
        groups = composer.groups()
        config: Any = OmegaConf.to_container(composed, resolve=True)

    def entry(term: str, text: str) -> str:
        indent, text = " " * _HELP_COLUMN, text.replace("`", "")
        lines = textwrap.fill(
            text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
        )
        fits = len(term) + 4 <= _HELP_COLUMN
        return f"  {term}{lines[len(term) + 2 :]}" if fits else f"  {term}\n{lines}"

    lines = [f"usage: {name} [-m] [key=value ...]", "", textwrap.fill(command.summary, width)]
    lines += ["", "Examples:", *(f"  {name} {each}".rstrip() for each in command.examples)]
    if groups:
        lines += ["", "Groups, each of which sets many keys:"]
        for group, (chosen, options) in groups.items():
            lines.append(entry(f"{group}={_as_override(chosen)}", ", ".join(options)))
    lines += ["", "Keys, with the values that they have in this command:"]
    entries = {key: _described(each) for key, each in command.keys.items()}
    values = {key: each.default for key, each in command.keys.items()} | flatten(config)
    for key in values.keys() - entries.keys() if composer.command == "train" else ():
        if re.fullmatch(r"(model|callbacks)\..*", key) and not key.endswith("._target_"):
            entries[key] = MODEL_ALIASES.get(key, "")
    for _, keys in groupby(_by_section([*command.keys, *values], entries), _section):
        for key in keys:
            is_group = isinstance(values[key], dict) or key in ("data.layouts", "published")
            shown = "..." if is_group else _as_override(values[key])
            lines.append(entry(f"{key}={shown}", entries[key]).rstrip())
        lines.append("")
    lines += ["Flags:", *(entry(flag, text) for flag, text in _FLAGS.items())]
    return "\n".join(lines)


def with_current_tables(page: str) -> str:
    """Rewrite the table between each `<!-- keys of COMMAND: SECTION -->` and `<!-- end -->`.

    Without a section, the table has the command's top-level keys.
    """
    return _TABLE.sub(lambda found: found[1] + _table(found[2], found[3] or "") + found[4], page)


def _table(command: str, section: str) -> str:
    rows = ["| Key | Default | Takes | Meaning |", "|---|---|---|---|"]
    for key, each in COMMANDS[command].keys.items():
        if _section(key) == section:
            default = "required" if each.default is ... else f"`{_as_override(each.default)}`"
            default = "" if each.default in (None, [], {}) else default
            rows.append(f"| `{key}` | {default} | {each.allowed} | {each.help} |")
    for key, help in MODEL_ALIASES.items() if section == "model" else ():
        rows.append(f"| `{key}` | by model | | {help} |")
    return "".join(f"{row.replace('|  |', '| |')}\n" for row in rows)


def _section(key: str) -> str:
    return key.partition(".")[0] if "." in key else ""


def _by_section(keys: list[str], wanted: dict[str, str]) -> list[str]:
    sections = [_section(key) for key in keys]
    chosen = (key for key in dict.fromkeys(keys) if key in wanted)
    return sorted(chosen, key=lambda key: sections.index(_section(key)))


def _described(declared: Setting) -> str:
    """Return a setting's help, with its choices if it has a fixed set."""
    choices = re.search("one of [^.]*", declared.allowed)
    return f"{declared.help} Takes {declared.allowed}." if choices else declared.help


def _as_override(value: Any) -> str:
    if value in (..., "???"):
        return "(required)"
    if isinstance(value, list):
        return f"[{','.join(map(_as_override, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_override(each)}" for key, each in value.items()) + "}"
    return textwrap.shorten(value, 60) if isinstance(value, str) else json.dumps(value)


if __name__ == "__main__":
    reference = Path(sys.argv[1])
    reference.write_text(with_current_tables(reference.read_text("utf-8")), "utf-8")
