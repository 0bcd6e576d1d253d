"""What a run is: its settings, and the hashes of its corpus, its teacher and its parent's weights.

Paths are only where those lay. Runs are seeds of one system if they differ in nothing but seeds:
their own, their teacher's or their parent's.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nat_lightning.store.files import file_hash, lines_hash, read_versioned
from nat_lightning.store.ownership import finish_replacing
from nat_lightning.store.results import results_for
from nat_lightning.store.run_folder import RunFolder, flatten, run_of_model

_SECTIONS = ("seed", "init_from", "model", "size", "data", "optim", "trainer")
_PATHS = ("dir", "cache_dir", "mirror", "layouts", "where_to_get", "train", "valid", "test")
# Settings that `MadeFrom` holds by content, or that change only how a run is computed or shown.
_NOT_IDENTIFYING = (
    *("init_from", "data.distilled", "data.codes", "data.fingerprint", "model.reported."),
    *("data.micro_batch_tokens", "trainer.accelerator", "trainer.devices", "trainer.num_nodes"),
    *("trainer.compile", "trainer.log_every", "trainer.save_every", "trainer.diagnose_every"),
    *("trainer.profiler", "model.tuned_dropout"),
)


@dataclass(frozen=True)
class Source:
    """A model that a run learns from or starts from."""

    name: str  # only for people
    weights: str | None  # their checksum, if it is known
    system: str | None  # a hash that its other seeds share, if its training is known

    @classmethod
    def at(cls, where: str | Path) -> Source:
        """Identify the model at a path, or a released one by its name."""
        path = Path(where).expanduser()
        if not path.exists():
            return cls(path.name, None, _digest(str(where)))
        folder, weights = _holder(path).resolve(), weights_hash(path)
        run = run_of_model(folder)
        identity = Identity.of(results_for(run, weights) or {}) if run else None
        system = identity.system if identity else None
        return cls(run.path.name if run else folder.name, weights, system)

    def may_be(self, other: Source) -> bool:
        """Tell whether the two have the same weights, as far as they are known."""
        return None in (self.weights, other.weights) or self.weights == other.weights


@dataclass(frozen=True)
class MadeFrom:
    """A run's inputs, by content."""

    corpus: str  # a hash of the training text, without what a known teacher wrote
    teacher: Source | None
    parent: Source | None

    @classmethod
    def of(cls, config: dict[str, Any], data_fingerprint: str) -> MadeFrom:
        """Identify what a training config's paths hold now."""
        corpus, teacher = data_fingerprint[:8], None
        if distilled := config["data"]["distilled"]:
            path = Path(distilled).expanduser()
            if path.is_file():
                teacher = Source(path.name, None, corpus)
            else:
                corpus, teacher = _distilled(path, config["data"]["codes"])
        return cls(corpus, teacher, Source.at(config["init_from"]) if config["init_from"] else None)

    @classmethod
    def read(cls, stored: dict[str, Any]) -> MadeFrom:
        """Make one from the values that `stored` gave."""
        teacher, parent = (stored[key] and Source(**stored[key]) for key in ("teacher", "parent"))
        return cls(stored["corpus"], teacher, parent)

    def stored(self) -> dict[str, Any]:
        """Return it as plain values."""
        return asdict(self)


@dataclass(frozen=True)
class Identity:
    """A run's settings, by dotted key, and its inputs."""

    settings: dict[str, Any]
    made_from: MadeFrom

    @classmethod
    def of(cls, results: dict[str, Any]) -> Identity | None:
        """Read it from results, or return None if they do not say how their model was trained."""
        if not results.get("made_from"):
            return None
        settings = results["trained_with"].items()
        identifying = {k: v for k, v in settings if not k.startswith(_NOT_IDENTIFYING)}
        return cls(identifying, MadeFrom.read(results["made_from"]))

    @property
    def key(self) -> str:
        """A hash that is equal for the same run, wherever it and its inputs lay."""
        sources = [each and (each.weights or each.system) for each in self._sources]
        return _digest(self.settings, self.made_from.corpus, sources)

    @property
    def system(self) -> str:
        """A hash that the run's other seeds share."""
        sources = [each and (each.system or each.weights) for each in self._sources]
        return _digest(self.settings | {"seed": None}, self.made_from.corpus, sources)

    @property
    def _sources(self) -> tuple[Source | None, Source | None]:
        return self.made_from.teacher, self.made_from.parent


def system_settings(identities: Sequence[Identity]) -> list[dict[str, Any]]:
    """Return the settings that define each run's system. They are equal for seeds of one system.

    A teacher or a parent is given as a name and a hash. A model that was copied out of its run
    is known only by its weights, so it takes the system that any of these runs found for them.
    """
    made = [each.made_from for each in identities]
    sources = [source for each in made for source in (each.parent, each.teacher) if source]
    systems = {each.weights: each.system for each in sources if each.weights and each.system}
    names: dict[str, str] = {}
    # A setting that a run lacks counts as null.
    keys = dict.fromkeys(key for each in identities for key in each.settings if key != "seed")

    def label(source: Source | None) -> str | None:
        if source is None:
            return None
        system = systems.get(source.weights or "") or source.system or source.weights or ""
        return f"{names.setdefault(system, source.name)}-{system[:6]}"

    return [
        {key: identity.settings.get(key) for key in keys}
        | {"init_from": label(each.parent), "data.distilled": label(each.teacher)}
        | {"data.fingerprint": each.corpus}
        for identity, each in zip(identities, made, strict=True)
    ]


def describe_run(
    config: dict[str, Any], data_fingerprint: str, made_from: dict[str, Any] | None
) -> dict[str, Any]:
    """Return what results say of the run that trained their model. They name files, not paths."""
    settings = flatten({key: config.get(key) for key in _SECTIONS})
    for key in _PATHS:
        settings.pop(f"data.{key}", None)
    for key in ("init_from", "data.distilled", "data.codes"):
        settings[key] = settings.get(key) and Path(settings[key]).name
    settings["data.fingerprint"] = data_fingerprint[:8]
    return {"trained_with": settings, "made_from": made_from, "published": config.get("published")}


def weights_hash(path: Path) -> str:
    """Compute a checksum that changes with the weights of the model at `path`, of any kind."""
    holder = _holder(path.expanduser())
    for file in (holder, holder / "export.json", holder / "model.safetensors"):
        if file.is_file():
            return file_hash(file)
    return lines_hash(file_hash(file) for file in sorted(holder.glob("[!.]*")) if file.is_file())


def _holder(path: Path) -> Path:
    """Return a run's model folder, or any other path as it is."""
    model = RunFolder(path).model
    for folder in (path, model):
        finish_replacing(folder)
    return model if (model / "model.json").is_file() else path


def _distilled(folder: Path, codes: str | None) -> tuple[str, Source]:
    """Identify a distilled corpus: the text and the search that went in, and the teacher."""
    record = read_versioned(folder / "distillation.json", "distillation")
    search, extra = dict(record["teacher"]), record["monolingual"]
    name, weights = search.pop("model"), search.pop("sha256", None)
    system = record["teacher_system"] if weights else _digest(name, search.pop("revision", None))
    texts = record["source_sha256"], extra and extra["source_sha256"]
    pieces = codes and file_hash(Path(codes).expanduser())
    return _digest(search, texts, pieces)[:8], Source(Path(name).name, weights, system)


def _digest(*parts: Any) -> str:
    """Hash plain values. A setting that is null counts as absent, and 1.0 as 1."""
    stated = [
        {k: v for k, v in part.items() if v is not None} if isinstance(part, dict) else part
        for part in parts
    ]
    as_floats = json.loads(json.dumps(stated), parse_int=float)
    return lines_hash([json.dumps(as_floats, sort_keys=True)])
