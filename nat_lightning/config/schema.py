"""The schema: every key of every command, gathered from the classes that declare them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from nat_lightning.analysis.settings import (
    AnalysisSettings,
    ImportanceSettings,
    MovedCorpus,
    PruningSettings,
)
from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import Setting, keys_of, parse, setting, settings, settings_of
from nat_lightning.benchmark.settings import BenchmarkSettings, Protocol
from nat_lightning.data.settings import DataSettings, is_in_working_folder
from nat_lightning.distillation.settings import DistillationSettings
from nat_lightning.evaluation.settings import EvaluationSettings, OracleSettings
from nat_lightning.inference.external import ExternalSettings
from nat_lightning.layers.architecture import SizeSettings
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.run_folder import flatten
from nat_lightning.training.settings import SECTIONS, LoggerSettings

Section = TypeVar("Section")

# Every command takes these. Null leaves a setting to the model.
DECODE_KEYS = {
    f"decode.{name}": replace(each, key=f"decode.{name}", default=None)
    for name, each in settings_of(Decoding).items()
}

# Short names that our models' files define and pass on by interpolation. The class that receives
# one declares its range, and a model whose file does not read it refuses it.
MODEL_ALIASES = {
    "model.glance_ratio": "λ1: the tokens revealed, as a share of those that a glance gets wrong.",
    "model.final_glance_ratio": "λ1 at the last update, reached linearly. Null keeps it constant.",
    "model.glance_layer": "The layer that glances: `random` or `last`.",
    "model.mixed_ratio": "The share of positions that are fed gold tokens between layers.",
    "model.replace_ratio": "The share of CMLMC's visible tokens that its own guesses replace.",
    "model.upsample": "CTC's frames, or a graph's vertices, for each source token.",
    "model.layer_wise": "Whether every layer of a CTC model predicts and is scored.",
    "model.bigram_share": "The last part of the run, which raises bigram overlap, not likelihood.",
    "model.bigram_measure": "A graph's bigram overlap: `f1`, or `precision` times brevity.",
}

# The sections that a corpus's file may set for training. Other commands ignore them.
_BROUGHT_BY_CORPUS = ("size", "model", "trainer", "evaluate", "published")


@settings()
class TeacherSettings:
    """The stages that nat-train does before a student, and turns into other keys."""

    teacher: str | None = setting(
        None, "Who to distil from: `auto` trains `model=at` first. Or a run, a model or a Hub name."
    )
    monolingual: str | list[str] | None = setting(
        None, "A file of more source sentences for the teacher to translate, or a list of files."
    )
    teacher_beam: int = setting(5, "The beam that an autoregressive teacher distils with.", ge=1)
    own_subwords: bool = setting(
        False, "With `monolingual`, learn subwords from all text, and take no teacher's weights."
    )


# The keys that nat-train settles before a job starts. A run's stored config has what came of them.
TEACHER_KEYS = ("teacher", "monolingual", "teacher_beam", "own_subwords")


@dataclass(frozen=True)
class Command:
    """A command that takes key=value."""

    summary: str
    examples: tuple[str, ...]
    classes: tuple[type, ...]  # of its settings, the top level's first
    ignored: tuple[str, ...] = ()  # sections of nat-train's that it accepts and does not use

    @cached_property
    def keys(self) -> dict[str, Setting]:
        return keys_of(*self.classes) | DECODE_KEYS


COMMANDS = {
    "train": Command(
        "Train a translation model. Rerunning a command resumes it.",
        (
            "",
            "data=text data.dir=DIR data.src=de data.tgt=en",
            "experiment=multi30k model=cmlm run_dir=DIR",
            "-m experiment=multi30k model=glat,layerglat seed=1,2,3 teacher=auto",
            "experiment=demo sweep=compare hydra.sweep.dir=DIR",
        ),
        (*SECTIONS, TeacherSettings),
    ),
    "evaluate": Command(
        "Score a model, or every job of a sweep. Lists under decode make a grid.",
        (
            "run=DIR run_dir=OUT 'decode.iterations=[1,2,4,10]' 'decode.length_beam=[1,3]'",
            "run=DIR run_dir=OUT source=FILE reference=FILE decode.layers=all",
            "run=SWEEP run_dir=OUT 'decode.oracle_length=[false,true]'",
            "run=google-t5/t5-small held_out=DIR run_dir=OUT",
        ),
        (EvaluationSettings, ExternalSettings, OracleSettings, LoggerSettings),
    ),
    "distill": Command(
        "Translate a corpus's training source with a teacher, by default with beam 5 and on the "
        "teacher's own corpus. Rerunning a command resumes it. Train a student on the result with "
        "data.distilled=OUT.",
        (
            "teacher=DIR run_dir=OUT",
            "teacher=google-t5/t5-small data=multi30k data.src=en data.tgt=de run_dir=OUT",
        ),
        (DistillationSettings, ExternalSettings, DataSettings),
        _BROUGHT_BY_CORPUS,
    ),
    "benchmark": Command(
        "Time models side by side. Lists under decode make a grid, and each model takes the "
        "settings that it can honour.",
        (
            "'run=[STUDENT,TEACHER]' 'decode.iterations=[1,4]' 'decode.beam=[1,5]'",
            "'untrained=[layerglat,at,at:12-1]' data=multi30k runtime=int8",
        ),
        (BenchmarkSettings, ExternalSettings, Protocol, SizeSettings, DataSettings),
        _BROUGHT_BY_CORPUS[1:],
    ),
    "analyze": Command(
        "Label attention heads by position and syntax, rank them and prune them.",
        (
            "run=DIR run_dir=OUT treebank=FILE.conllu",
            "'run=[DIR,DIR]' run_dir=OUT treebank=FILE.conllu",
            "run=DIR run_dir=OUT pruning.method=gradient",
        ),
        (AnalysisSettings, ImportanceSettings, PruningSettings, MovedCorpus, LoggerSettings),
    ),
}


def section(kind: type[Section], config: dict[str, Any], name: str) -> Section:
    """Return the section `name` of a resolved config, as checked settings."""
    values = config[name]
    if not isinstance(values, dict):
        raise UserError(f"{name} must be a group of settings, not {values!r}.")
    # The config is resolved, so what looks like an interpolation came from a stored file.
    if unresolved := [key for key, value in flatten(values).items() if "${" in str(value)]:
        raise UserError(f"{name}.{unresolved[0]} cannot hold '${{'.")
    return parse(kind, values)


def top_level(kind: type[Section], config: dict[str, Any]) -> Section:
    """Return the settings that a config holds outside its sections."""
    names = settings_of(kind)  # type: ignore[arg-type]
    return parse(kind, {name: config[name] for name in names if name in config})


def absolute(path: object) -> str | None:
    """Make a user's path absolute, as it is stored."""
    return None if path is None else str(Path(str(path)).expanduser().resolve())


def make_data_paths_absolute(data: dict[str, Any]) -> None:
    """Rewrite the paths in a `data` section, so that they hold from any working folder."""
    has_download = any("downloads" in layout for layout in data["layouts"])
    if is_in_working_folder(data["dir"], data["train"], has_download):
        data["dir"] = "."
    for key in ("dir", "distilled", "codes", "cache_dir"):
        data[key] = absolute(data[key])
    if data["dataset"] is not None and Path(str(data["dataset"])).expanduser().exists():
        data["dataset"] = absolute(data["dataset"])
