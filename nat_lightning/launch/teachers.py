"""`teacher=` in nat-train: the teacher and its distillation, as stages before a student.

The stages lie in the sweep's folder, or in a single run's. Its teachers.json gives each corpus and
each teacher a folder by content, so jobs share what they can and the whole folder may move. A
stage is done under a lock by the first job that needs it.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from omegaconf import OmegaConf, open_dict

from nat_lightning.base.errors import UserError
from nat_lightning.base.settings import listed
from nat_lightning.base.terminal import say
from nat_lightning.config.fine_tuning import is_released, told_to_teacher
from nat_lightning.config.schema import TEACHER_KEYS, absolute, make_data_paths_absolute, section
from nat_lightning.config.training import parent_fits
from nat_lightning.data.corpus import open_corpus
from nat_lightning.data.distilled import Distillation
from nat_lightning.data.preparation import CONTENT_SETTINGS
from nat_lightning.data.settings import DataSettings
from nat_lightning.distillation.distill import MonolingualText
from nat_lightning.launch.invocation import TEACHERS, Invocation
from nat_lightning.store.files import file_hash, lines_hash, read_versioned, write_versioned
from nat_lightning.store.identity import Source
from nat_lightning.store.results import whole_weights
from nat_lightning.store.run_folder import RunFolder, flatten
from nat_lightning.training.resuming import differences, is_under

# Jobs that differ in these may need stages of their own.
STAGE_KEYS = (*TEACHER_KEYS, "prefix", "language_codes", "experiment", "data")
_OF_THE_STUDENT = (
    *("model", "seed", "system", "depth", "size.decoder_layers", "decode", "callbacks"),
    *("init_from", "run_dir", *TEACHER_KEYS),
)
_BATCHES = ("data.tokens_per_update", "data.length_buckets", "data.augment", "data.drop_failures")
# What makes the teacher autoregressive, whatever an experiment's file says of its students.
_OF_THE_METHOD = (
    *("name", "network.family", "network.feedback", "objective._target_", "trained_for"),
    "reported",
)


@dataclass(frozen=True)
class Stages:
    """The teacher and the distilled corpus of one student."""

    student: Invocation
    home: Path
    corpus: str  # a hash of its text, and of the settings that cut it into pieces
    monolingual: str | None  # a hash of the lines that are kept

    @classmethod
    def of(cls, student: Invocation) -> Self | None:
        """Read the student's corpus, to find its stages. Returns None if it has no teacher."""
        config = student.config
        if config["teacher"] is None:
            if config["monolingual"]:
                raise UserError("monolingual needs a teacher to translate it, as in teacher=auto.")
            return None
        if config["data"]["distilled"] is not None:
            raise UserError("teacher distils the corpus itself, so leave out data.distilled.")
        if config["teacher"] == "auto" and "model" not in student.hydra.runtime.choices:
            raise UserError("teacher=auto needs model=at, and this config has no group of models.")
        make_data_paths_absolute(config["data"])
        data = section(DataSettings, config, "data")
        corpus, extra = open_corpus(data), None
        if paths := [Path(each).expanduser() for each in listed(config["monolingual"])]:
            extra = (
                MonolingualText.open(paths, corpus, data.reading.encoding).record().source_sha256
            )
        if config["trainer"]["fast_dev_run"]:
            say("A trial saves nothing, so it has no teacher and trains on the corpus itself.")
            return None
        about = [
            {name: [each.form, lines_hash(chain(*each))] for name, each in corpus.splits.items()},
            {name: getattr(data, name) for name in CONTENT_SETTINGS},
            [corpus.valid_every, corpus.codes and file_hash(corpus.codes)],
        ]
        home = student.sweep_folder or Path(str(absolute(config["run_dir"])))
        key = lines_hash([json.dumps(about, sort_keys=True)])
        return cls(student, home, key, extra)

    @property
    def teacher(self) -> str:
        """The teacher's folder, or its name on the Hub."""
        given = self.student.config["teacher"]
        if given == "auto":
            return str(self._folder("teacher", self.corpus))
        return str(absolute(given) if Path(given).expanduser().exists() else given)

    @cached_property
    def distilled(self) -> Path:
        """The folder of the distillation. The teacher must have been trained."""
        config = self.student.config
        how = config["teacher_beam"], *filter(None, vars(told_to_teacher(config)).values())
        about = self._weights(), self.corpus, self.monolingual, *how
        return self._folder("distilled", " ".join(map(str, about)))

    def needs_teacher(self) -> bool:
        """Tell whether there is a teacher to train. One that has translated stays as it is."""
        if self.student.config["teacher"] != "auto":
            return False
        weights = whole_weights(RunFolder(Path(self.teacher)))
        return not any(key.split()[0] == weights for key in self._folders()["distilled"])

    def needs_distilling(self) -> bool:
        """Tell whether any of the teacher's translations is still missing."""
        folder = self.distilled
        with suppress(UserError):
            return not Distillation.load(folder)
        return True

    def train_teacher(self, train: Callable[[Invocation], None]) -> None:
        """Train the teacher with `train`, or wait for the job that does."""
        if self.needs_teacher():
            # A job on several nodes calls this on each, and needs them all at once.
            node = os.environ.get("SLURM_PROCID", os.environ.get("NODE_RANK", "0"))
            with self._making(Path(self.teacher), node):
                if self.needs_teacher():
                    say(f"Teacher: {self.teacher}")
                    train(self._teachers_job())

    def distil(self, translate: Callable[[dict[str, Any], dict[str, Any]], None]) -> None:
        """Have `translate` distil, given the student's config and nat-distill's own keys."""
        if self.student.config["teacher"] == "auto":
            with _alone_in(Path(self.teacher)):
                pass  # the job's first node may still be saving it
        if self.needs_distilling():
            with self._making(self.distilled):
                if self.needs_distilling():
                    say(f"Distilling into {self.distilled}")
                    files = [absolute(each) for each in listed(self.student.config["monolingual"])]
                    keys = {"teacher": self.teacher, "run_dir": str(self.distilled)}
                    translate(self.student.config, keys | {"monolingual": files or None})

    def hand_to_student(self) -> set[str]:
        """Put the finished stages in the student's config. Returns the keys that count as typed."""
        config, typed = self.student.config, {*self.student.typed}
        config["data"]["distilled"] = str(self.distilled)
        if not is_released(config["init_from"]):
            config["prefix"] = config["language_codes"] = None  # they were the teacher's
        if config["init_from"] is not None or "init_from" in typed:
            return typed
        if config["own_subwords"] and self.monolingual:
            return typed
        with suppress(UserError):  # an export, or a model from elsewhere
            if parent_fits(config, typed, Path(self.teacher)):
                config["init_from"] = self.teacher
                return typed | {"size"}  # it keeps its own depths
        say("The teacher's weights do not fit this student, which starts from random ones.")
        return typed

    def say_if_kept(self) -> None:
        """Say how a teacher that has already translated differs from the one asked for now."""
        if self.student.config["teacher"] == "auto" and not self.needs_teacher():
            asked = self._teachers_job().config
            kept = [
                f"{key}={json.dumps(value)}"
                for key, value in self._unlike_teacher(asked).items()
                if key.startswith(("size.", "optim.", "trainer.max_")) and value is not None
            ]
            if kept:
                say(f"{self.teacher} has been distilled, so it keeps {', '.join(kept)}.")

    def _unlike_teacher(self, config: dict[str, Any]) -> dict[str, Any]:
        """Return the teacher's value of each key that differs, if the teacher is a run."""
        with suppress(UserError):
            theirs = RunFolder(Path(self.teacher)).read_config()
            return {key: values[0] for key, values in differences(theirs, config).items()}
        return {}

    def _teachers_job(self) -> Invocation:
        """Compose model=at, with the student's corpus and the settings that all students share."""
        student, composer = self.student, self.student.composer
        overrides = [each for each in student.hydra.overrides.task if self._is_shared(each)]
        with composer.composed(["model=at"]) as plain:
            method = flatten(OmegaConf.to_container(plain.model))  # type: ignore[arg-type]
        with composer.composed([*overrides, "model=at"]) as composed, open_dict(composed):
            OmegaConf.resolve(composed)  # a preset may read a key of `model` that is dropped below
            shared = flatten(OmegaConf.to_container(composed.model))  # type: ignore[arg-type]
            composed.model, composed.callbacks = {}, {}
            for key, value in method.items():
                own = value if is_under(key, _OF_THE_METHOD) else shared.get(key, value)
                OmegaConf.update(composed.model, key, own)
            # Any of the student's groups may have chosen its corpus, shared with the others or not.
            for name, value in student.config["data"].items():
                if f"data.{name}" not in _BATCHES:
                    composed.data[name] = value
            composed.decode = dict.fromkeys(plain.decode)
            composed.seed = plain.seed
            composed.init_from = composed.teacher = composed.monolingual = None
            job = Invocation.of(composer, composed)
        job.config["run_dir"] = self.teacher
        return replace(job, sweep_folder=student.sweep_folder)

    def _is_shared(self, override: str) -> bool:
        key = override.lstrip("+~").partition("=")[0]
        if key in self.student.swept:
            return is_under(key, ("experiment", "data")) and not is_under(key, _BATCHES)
        return not is_under(key, _OF_THE_STUDENT)

    def _weights(self) -> str:
        teacher = Source.at(self.teacher)
        return str(teacher.weights or teacher.system)

    def _folders(self) -> dict[str, dict[str, str]]:
        if not (self.home / TEACHERS).exists():
            return {"teacher": {}, "distilled": {}}
        return read_versioned(self.home / TEACHERS, "teachers")

    def _folder(self, stage: str, key: str) -> Path:
        """Return the folder for this content: STAGE, or STAGE-2 and so on if that is taken."""
        if key not in self._folders()[stage]:
            run = RunFolder(Path(self.student.config["run_dir"]).expanduser())
            run.require_own("nat-train")
            if _has_weights(run):
                raise UserError(
                    f"Cannot resume {run.path}: it was not started with this teacher, beam, corpus "
                    "and monolingual text. Undo the change, or choose another folder."
                )
            with _alone_in(self.home / TEACHERS):
                folders = self._folders()
                names = (f"{stage}-{n}".removesuffix("-1") for n in count(1))
                unlisted = (name for name in names if name not in folders[stage].values())
                folders[stage].setdefault(key, next(n for n in unlisted if _is_free(self.home / n)))
                write_versioned(self.home / TEACHERS, "teachers", folders)
        return self.home / Path(self._folders()[stage][key]).name

    @contextmanager
    def _making(self, folder: Path, node: str = "0") -> Iterator[None]:
        """Hold a stage's folder. If it fails before any work, its name is free for the next try."""
        with _alone_in(folder, node):
            try:
                yield
            except UserError:
                if _is_free(folder):
                    with _alone_in(self.home / TEACHERS):
                        others = {
                            stage: {key: name for key, name in named.items() if name != folder.name}
                            for stage, named in self._folders().items()
                        }
                        write_versioned(self.home / TEACHERS, "teachers", others)
                raise


def _has_weights(run: RunFolder) -> bool:
    return run.model.exists() or any(run.checkpoints.glob("*.ckpt"))


def _is_free(folder: Path) -> bool:
    """Tell whether a folder is absent, or holds only a run that failed before it saved."""
    run = RunFolder(folder)
    has_failed = folder.is_dir() and run.read_status().get("state") == "failed"
    return not folder.exists() or (has_failed and not _has_weights(run))


@contextmanager
def _alone_in(path: Path, part: str = "0") -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.{part}.lock"))
    try:
        held = lock.acquire(timeout=2)
    except Timeout:
        say(f"Waiting for the job that is making {path}")
        held = lock.acquire()
    with held:
        yield
