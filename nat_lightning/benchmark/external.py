"""A Hugging Face or CTranslate2 model among the systems that are timed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nat_lightning.benchmark.systems import ModelFiles
from nat_lightning.evaluation.external_results import for_raw_output
from nat_lightning.inference.external import (
    ExternalName,
    ctranslate2_folder,
    external_grid,
    recorded,
)
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.words import WordRules


@dataclass(frozen=True)
class ExternalSystem:
    """An external model in its own runtime. It has the members that timing asks of a `System`."""

    name: str
    runtime: str
    files: ModelFiles
    decodings: list[Decoding]
    rules: WordRules
    revision: str
    parameters: int | None
    weights = "trained"

    @classmethod
    def of(cls, named: ExternalName, rules: WordRules, grid: dict[str, Any]) -> "ExternalSystem":
        """Load the model once here, so that a fault in it shows before anything is timed."""
        model = named.open("cpu", "auto")
        files = ModelFiles(Path(named.name), False, external=named)
        decodings = external_grid(grid, refuses_others=False)
        about = for_raw_output(rules), model.revision, model.parameters
        # CTranslate2 runs in the type that it was saved in, such as int8_float32.
        saved = model.precision.partition("_")[0] if ctranslate2_folder(named.name) else ""
        return cls(model.name, f"{model.runtime} {saved}".strip(), files, decodings, *about)

    def described(self, decoding: Decoding) -> dict[str, Any]:
        """Return the keys of a row that depend on the model."""
        return {**recorded(decoding), "reranker": None, "parameters": self.parameters}
