"""Scoring a system from elsewhere as one of our runs is scored, and its results file."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nat_lightning.base.errors import UserError
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.inference.folder import is_fine_tuned
from nat_lightning.store.files import write_versioned
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text.lines import format_suffix
from nat_lightning.text.tokenizer import Tokenizer
from nat_lightning.text.words import WordRules
from nat_lightning.version import __version__

_LANGUAGE = re.compile(r"[a-z]{2}([-_]\w+)?")


@dataclass(frozen=True)
class HeldOutOfRun:
    """A training run's validation and test sets, with its way of scoring them."""

    run: RunFolder
    corpus: str  # with the direction, as "multi30k de-en"
    rules: WordRules  # for a system that writes raw text

    @classmethod
    def open(cls, path: str | Path) -> HeldOutOfRun:
        """Open a run folder, finished or not."""
        run = RunFolder(Path(path).expanduser())
        if not run.held_out("test").is_file():
            raise UserError(f"{path} keeps no test set. Give a folder written by nat-train.")
        data = run.read_config()["data"]
        if (run.model / "model.json").is_file() and not is_fine_tuned(run.model):
            rules = replace(Tokenizer.load(run.model).rules, moses=False, robust=False)
        else:
            rules = WordRules(data["src"], data["tgt"], lowercase=data["lowercase"])
        name = str(data["name"]).removesuffix("_distilled")
        return cls(run, f"{name} {rules.source_language}-{rules.target_language}", rules)

    @property
    def languages(self) -> tuple[str, str]:
        """The source's language and the target's."""
        return self.rules.source_language, self.rules.target_language

    def load(self, split: str) -> HeldOutSet:
        """Read the set of that name."""
        return HeldOutSet.load(self.run.held_out(split))


def rules_of_files(
    name: str, source: str | None, reference: str | None, languages: list[str] | None, advice: str
) -> WordRules:
    """Tell the external model `name` its `languages`, or else those of the files' extensions.

    `advice` says how to name a test set.
    """
    if source is None:
        lacking = "is not ours" if Path(name).expanduser().exists() else "does not exist"
        raise UserError(
            f"{name} {lacking}. To use it as a Hugging Face or CTranslate2 model, name a test set: "
            f"{advice}."
        )
    first, second = languages or (format_suffix(Path(x or ""))[1:] for x in (source, reference))
    if not languages and (first == second or not all(map(_LANGUAGE.fullmatch, (first, second)))):
        raise UserError(
            "An external model must be told its languages, and the files' extensions do not name "
            "them. Add, for example, 'languages=[en,de]'."
        )
    return WordRules(first, second)


def write_external_results(
    run: RunFolder, name: str, rules: WordRules, rows: list[dict[str, Any]], **known: Any
) -> None:
    """Write the results of a system from elsewhere. Each key that is not `known` is null."""
    unknown = ("decoder_layers", "parameters_by_layer", "weights_sha256", "published")
    source = rules.source_language
    document = {
        "model": name,
        "direction": f"{source}-{rules.target_language}" if source else None,
        "target_language": rules.target_language,
        "lowercase": rules.lowercase,
        **dict.fromkeys((*unknown, "trained_with", "made_from", "machine", "precision")),
        "exported": False,
        "software": {"nat-lightning": __version__},
        **known,
        "results": rows,
    }
    write_versioned(run.results, "results", document)
