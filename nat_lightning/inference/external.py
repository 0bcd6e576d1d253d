"""Tells our models from those of Hugging Face and CTranslate2, and opens the latter two."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import setting, settings
from nat_lightning.search.declarations import BUILT_IN
from nat_lightning.search.decoding import Decoding

if TYPE_CHECKING:
    from nat_lightning.inference.external_model import ExternalModel

DEFAULT_BEAM = 5
_SEARCH_KEYS = "beam", "length_penalty"


@settings()
class ExternalSettings:
    """What a Hugging Face or CTranslate2 model needs to be told, besides its languages."""

    prefix: str | None = setting(
        None, "Text put before each source for an external model. T5's is automatic."
    )
    language_codes: list[str] | None = setting(
        None,
        "A multilingual model's own codes, as `[deu_Latn,eng_Latn]`, if they are not found.",
        min_length=2,
        max_length=2,
    )
    tokenizer: str | None = setting(
        None, "The tokenizer of a CTranslate2 folder that has none: a name, a folder or a file."
    )

    def require_unused(self) -> None:
        """Refuse any of these settings, for a command that has no external model."""
        if given := [name for name, value in vars(self).items() if value is not None]:
            raise UserError(f"{given[0]} is for a Hugging Face or CTranslate2 model, not for ours.")


@dataclass(frozen=True)
class ExternalName:
    """A Hugging Face model's name or folder, or a CTranslate2 folder, for one direction."""

    name: str
    languages: tuple[str, str]
    settings: ExternalSettings

    def open(self, device: str, precision: str, batch_tokens: int | None = None) -> ExternalModel:
        """Load the model. No code in its repository or folder is run."""
        from nat_lightning.inference.backends.ctranslate2 import CTranslate2Model
        from nat_lightning.inference.backends.hub import HubModel

        kind = CTranslate2Model if ctranslate2_folder(self.name) else HubModel
        return kind(self, device, precision, batch_tokens)


def ctranslate2_folder(name: str | Path) -> Path | None:
    """Find the folder of a CTranslate2 model's weights. An Argos package has them in `model/`."""
    path = Path(name).expanduser()
    return next((each for each in (path, path / "model") if (each / "model.bin").is_file()), None)


def is_ours(name: str | Path) -> bool:
    """Tell whether `name` is meant as one of our models, rather than an external one."""
    path = Path(name).expanduser()
    if path.exists():
        return not ((path / "config.json").is_file() or ctranslate2_folder(path))
    return (
        isinstance(name, Path)
        or name.count("/") > 1
        or name.startswith((".", "/", "~"))
        or (path.parent.name != "" and path.parent.is_dir())
    )


def external_grid(grid: dict[str, Any], refuses_others: bool = True) -> list[Decoding]:
    """List each combination of the beams and length penalties in `grid`. The default beam is 5."""
    given = {k: v if isinstance(v, list) else [v] for k, v in grid.items() if v is not None}
    if refuses_others and (others := sorted(given.keys() - {*_SEARCH_KEYS})):
        raise UserError(f"A Hugging Face or CTranslate2 model cannot honour decode.{others[0]}.")
    axes = {"beam": [DEFAULT_BEAM]} | {key: given[key] for key in _SEARCH_KEYS if key in given}
    if empty := [key for key, values in axes.items() if not values]:
        raise UserError(f"decode.{empty[0]} is an empty list.")
    points = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return list(dict.fromkeys(map(Decoding.of, points)))


def recorded(decoding: Decoding) -> dict[str, Any]:
    """Return an external model's decoding settings, as a row of results holds them."""
    return BUILT_IN["beam"].recorded(decoding)
