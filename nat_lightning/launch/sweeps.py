"""A sweep: where its jobs go, the check of them all beforehand, and the table that ends it."""

import hashlib
import json
import re
import secrets
import shlex
import shutil
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import yaml
from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from nat_lightning.base.errors import UserError
from nat_lightning.base.terminal import describe, say, show_notes
from nat_lightning.config.composition import Composer, keeping_hydras_state
from nat_lightning.config.overrides import as_typed, overrides_in, quoted, typed_values
from nat_lightning.launch.invocation import Invocation, recorded_command
from nat_lightning.report.console_tables import print_table
from nat_lightning.report.table_files import Table
from nat_lightning.store.ownership import OwnFiles
from nat_lightning.store.run_folder import flatten
from nat_lightning.training.resuming import MAY_CHANGE, is_under

# A task may return a BLEU score, which Hydra's sweepers can optimise.
Task = Callable[[Invocation], float | None]

_SCORES = {"train": "validation {}", "evaluate": "{}"}
# Hydra and its sweepers write these in a sweep's folder. Each is known by its first key.
_HYDRAS_FILES = {"multirun.yaml": b"hydra:", "optimization_results.yaml": b"name:"}
# A sweep keeps its default folder when these change, so that it can be resumed with them.
_NOT_IN_SWEEP_NAME = tuple(
    f"{key}." for key in ("hydra", "launcher", *MAY_CHANGE) if key != "data.dir"
)


@dataclass(frozen=True)
class Sweep:
    """A sweep, as its command line describes it. A launcher can pickle it."""

    composer: Composer
    given: Path  # its folder, as the user wrote it
    folder: Path
    arguments: list[str]  # for Hydra
    presets: list[str]  # what a `sweep=` file sweeps
    typed_keys: list[str]  # with any plus that they had
    unnamed: list[str]  # the keys that are left out of its jobs' names
    outcomes: Path  # where jobs say how they ended, since they may run on other machines

    @classmethod
    def of(
        cls,
        composer: Composer,
        sweeper: Any,
        typed: list[str],
        arguments: list[str],
        shared_by_jobs: tuple[str, ...],
    ) -> Self:
        """Describe the sweep of these arguments, which are `typed` as Hydra must be given them."""
        overrides = (each for each in overrides_in(arguments) if not each.is_sweep_override())
        fixed = {each.key_or_group: each.value() for each in overrides}
        named = fixed.get("hydra.sweep.dir", fixed.get("run_dir"))
        params = sweeper.get("params") or {}
        default = _default_folder(composer.command, overrides_in(map(quoted, typed)), params)
        given = Path(default if named in (None, "") else str(named)).expanduser()
        typed_keys, folder = [each.partition("=")[0] for each in typed], given.absolute()
        ours = [
            as_typed(f"{key}={value}", {}, False)
            for key, value in ({"hydra.sweep.dir": given} | _optimiser_defaults(sweeper)).items()
            if key not in typed_keys
        ]
        presets = [f"{key}={value}" for key, value in params.items()]
        # A key that this folder's jobs were once named by stays in their names.
        unnamed = [*(key for key in fixed if not _mark(folder, key).exists()), *shared_by_jobs]
        outcomes = folder / f".outcomes-{secrets.token_hex(4)}"
        arguments = [*ours, *arguments, "hydra.mode=MULTIRUN"]
        return cls(composer, given, folder, arguments, presets, typed_keys, unnamed, outcomes)

    def choices(self) -> dict[str, list[str]]:
        """Return each key's overrides, one for each value. A range or interval gives its ends."""
        parser = OverridesParser.create(self.composer.loader())
        overrides = parser.parse_overrides([*self.presets, *self.arguments])
        found = {each.get_key_element(): _one_for_each_value(each) for each in overrides}
        return {key: choices for key, choices in found.items() if choices}

    def check(self) -> None:
        """Check the first job's config, and then each other swept value in it, one at a time."""
        choices = self.choices()
        first = {key: each[0] for key, each in choices.items()}
        others = [first | {key: other} for key, each in choices.items() for other in each[1:]]
        for job in (first, *others):
            with self.composer.composed(list(job.values())) as config:
                self.composer.checked(config)
        paths = (self.given / name for name in _HYDRAS_FILES if (self.given / name).is_file())
        hydras = [path for path in paths if path.read_bytes().startswith(_HYDRAS_FILES[path.name])]
        OwnFiles(self.given, "sweep", hydras.copy).require_replaceable(dict.fromkeys(_HYDRAS_FILES))

    def combinations(self, varied: Collection[str]) -> Iterator[list[str]]:
        """Yield the overrides of a job for each combination of the keys under `varied`."""
        choices = [
            each if is_under(key.lstrip("+"), varied) else each[:1]
            for key, each in self.choices().items()
            if not key.lstrip("+~").startswith(("hydra.", "hydra/"))
        ]
        return map(list, product(*choices))

    def invocation_of(self, overrides: list[str]) -> Invocation:
        """Compose one of its jobs, without running it."""
        with self.composer.composed(overrides) as composed:
            return self._invocation(composed, self._folder_of(composed))

    def launch(self, task: Task, jobs: list[list[str]]) -> None:
        """Have the sweep's launcher run `task` on these jobs' overrides, and wait for them."""

        def run(composed: DictConfig) -> Exception | None:
            show_notes()
            try:
                task(self._invocation(composed, self._folder_of(composed)))
            except (UserError, OSError) as fault:
                return fault  # since Hydra would add a line of its own
            return None

        if not jobs:
            return
        with self._launching() as (context, config):
            launcher = Plugins.instance().instantiate_launcher(
                hydra_context=context, task_function=run, config=config
            )
            for outcome in launcher.launch(jobs, initial_job_idx=0):
                if outcome.return_value is not None:
                    raise outcome.return_value

    def run(self, task: Task, score_if_finished: Task = lambda _: None) -> None:
        """Have the sweeper run `task` on each job, and print their table however that ends.

        A job for which `score_if_finished` gives a score does not wait in a cluster's queue.
        """
        with self._summarised(), self._launching() as (context, config):
            context.callbacks.on_multirun_start(config, config_name=self.composer.config_name)
            sweeper: Any = Plugins.instance().instantiate_sweeper(
                hydra_context=context, task_function=partial(self._run_job, task), config=config
            )
            if _is_grid(config.hydra) and "submitit" in config.hydra.launcher._target_:
                submit = partial(self._submit_unfinished, sweeper.launcher, score_if_finished)
                sweeper.launcher = SimpleNamespace(launch=submit)
            sweeper.sweep(list(config.hydra.overrides.task))
            context.callbacks.on_multirun_end(config, config_name=self.composer.config_name)

    @contextmanager
    def _launching(self) -> Iterator[tuple[HydraContext, DictConfig]]:
        """Yield what Hydra's launchers and sweepers are made with, and explain SLURM's errors."""
        loader, name = self.composer.loader(), self.composer.config_name
        try:
            with keeping_hydras_state():
                config = loader.load_configuration(name, self.arguments, RunMode.MULTIRUN)
                yield HydraContext(config_loader=loader, callbacks=Callbacks(config)), config
        except RuntimeError as fault:
            if "submitit" not in traceback.extract_tb(fault.__traceback__)[-1].filename:
                raise
            raise UserError(f"The launcher failed: {' '.join(str(fault).split())}") from None

    def _submit_unfinished(
        self, launcher: Any, score_if_finished: Task, jobs: list[list[str]], initial_job_idx: int
    ) -> Any:
        number, unfinished = initial_job_idx, []
        for overrides in jobs:
            with suppress(UserError, OSError):  # which the job will report as its own
                job = self.invocation_of(overrides)
                if (score := score_if_finished(job)) is not None:
                    self._record(number, job.swept, "finished", score, _metric(job))
                    number += 1
                    continue
            unfinished.append(overrides)
        return launcher.launch(unfinished, number) if unfinished else []

    def _run_job(self, task: Task, composed: DictConfig) -> float | None:
        """Run the job that Hydra has composed, and record how it ends."""
        show_notes()  # a launcher may have started this process
        state, swept = HydraConfig.get(), self._swept()
        number = state.job.num
        for mark in (_mark(self.folder, key) for key in swept):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
        if _is_grid(state):
            folder = self._folder_of(composed)
        else:  # an optimiser draws long fractions, and may draw the same values twice
            short = job_name({key: _rounded(swept[key]) for key in sorted(swept)})
            folder = self.folder / f"trial-{number}_{short}".rstrip("_")
        say(f"Job {number}: {folder}")
        self._record(number, swept, "interrupted")  # unless it gets further
        try:
            job = self._invocation(composed, folder)
            score = task(job)
        except Exception as fault:
            # Hydra would show nothing until the whole sweep is over.
            say(f"error: job {folder.name if swept else number} failed: {describe(fault)}")
            self._record(number, swept, "failed")
            raise UserError(
                f"Not every job in {self.folder} finished. Rerun the sweep to retry those."
            ) from None
        self._record(number, swept, "finished", score, _metric(job))
        return score

    def _record(
        self,
        number: int,
        swept: Mapping[str, str],
        state: str,
        score: float | None = None,
        metric: str | None = None,
    ) -> None:
        if self.outcomes.is_dir():  # unless the command that started the job has ended
            outcome = {"swept": swept, "state": state, "score": score, "metric": metric}
            (self.outcomes / f"{number}.json").write_text(json.dumps(outcome))

    def _invocation(self, composed: DictConfig, folder: Path) -> Invocation:
        job = Invocation.of(self.composer, composed)
        job.config["run_dir"] = str(folder)
        return replace(job, sweep_folder=self.folder, swept=self._swept())

    def _swept(self) -> dict[str, str]:
        """Return the values that set the current job apart from the others."""
        values = typed_values(HydraConfig.get().overrides.task)
        # A name sorts its keys as they were typed, so the pluses that we added are undone.
        spelt = {each.lstrip("+"): each for each in self.typed_keys}
        keys = sorted(values.keys() - {*self.unnamed}, key=lambda key: f"{spelt.get(key, key)}=")
        return {key: values[key] for key in keys if values[key]}

    def _folder_of(self, composed: DictConfig) -> Path:
        """Name the current job's folder, unless it got one while other keys were swept."""
        swept = self._swept()
        named = self.folder / job_name(swept)
        if swept and named.exists():
            return named
        naming = {*swept, *(mark.name for mark in self.folder.glob(".swept/*"))}
        folders = [self.folder, *sorted(self.folder.glob("[!.]*/"))]
        return next((each for each in folders if _holds_job(each, composed, naming)), named)

    @contextmanager
    def _summarised(self) -> Iterator[None]:
        """Make the sweep's folder, and print the table of its jobs however the block ends."""
        self.outcomes.mkdir(parents=True)
        try:
            yield
        finally:
            found = {int(p.stem): json.loads(p.read_text()) for p in self.outcomes.iterdir()}
            shutil.rmtree(self.outcomes)
            if found:
                print_table(_table(self.composer.command, self.given, dict(sorted(found.items()))))


def _default_folder(command: str, typed: list[Override], presets: Collection[str]) -> str:
    """Name a sweep's folder. Other values for a key that its `sweep=` file sweeps keep the name."""
    others = [
        each for each in typed if not each.is_sweep_override() or each.key_or_group not in presets
    ]
    by_all, by_others = (f"runs/{command}_{sweep_name(each)}" for each in (typed, others))
    return by_all if Path(by_all).exists() else by_others


def sweep_name(overrides: list[Override]) -> str:
    """Name a sweep by its swept keys and a hash of its fixed overrides, so values can be added."""
    swept = [each.key_or_group for each in overrides if each.is_sweep_override()]
    swept += [str(each.value()) for each in overrides if each.key_or_group == "sweep"]
    fixed = sorted(
        str(each.input_line)
        for each in overrides
        if not each.is_sweep_override()
        and not f"{each.key_or_group}.".startswith(_NOT_IN_SWEEP_NAME)
    )
    return _safe("_".join([*sorted(swept), _digest(" ".join(fixed))]))


def job_name(swept: Mapping[str, str]) -> str:
    """Name a job's folder, as model-glat_seed-2. The name needs no quotes in an override."""
    return "_".join(f"{key.rpartition('.')[2]}-{_safe(value)}" for key, value in swept.items())


def _holds_job(folder: Path, composed: DictConfig, naming: Collection[str]) -> bool:
    """Tell whether a run was started as the current job, but for keys that may change on a rerun.

    No key of `naming` may differ, since those tell one job from another.
    """
    command, groups = recorded_command(folder), HydraConfig.get().runtime.choices
    if command is None or command["is_teacher"]:
        return False
    if any(command["groups"].get(key) != groups.get(key) for key in (*naming, "model")):
        return False
    with suppress(OSError, yaml.YAMLError):
        configs: list[Any] = [OmegaConf.load(folder / ".hydra/config.yaml"), composed]
        old, new = (flatten(OmegaConf.to_container(each)) for each in configs)  # type: ignore[arg-type]
        differing = (key for key in {*old, *new} if old.get(key) != new.get(key))
        return all(is_under(key, MAY_CHANGE) and not is_under(key, naming) for key in differing)
    return False


def _safe(text: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_.-]{1,80}", text):
        return text
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', text)[-24:].strip('-')}-{_digest(text)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def _rounded(value: str) -> str:
    try:
        return f"{float(value):.4g}" if "." in value else value
    except ValueError:
        return value


def _mark(sweep: Path, key: str) -> Path:
    """Return the file that records that jobs in this folder have been named by `key`."""
    return sweep / ".swept" / key.replace("/", ".")


def _is_grid(hydra: Any) -> bool:
    return "BasicSweeper" in hydra.sweeper._target_


def _metric(job: Invocation) -> Any:
    return job.config.get("trainer", job.config).get("best_by")


def _optimiser_defaults(sweeper: Any) -> dict[str, Any]:
    """Return the settings that make Optuna maximise, and repeat its trials on a rerun."""
    wanted: dict[str, Any] = {}
    if "optuna" in sweeper._target_:
        wanted["hydra.sweeper.direction"] = "maximize"
        if OmegaConf.select(sweeper, "sampler.seed", default=0) is None and not sweeper.storage:
            wanted["hydra.sweeper.sampler.seed"] = 1
    return wanted


def _one_for_each_value(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if isinstance(interval := override.value(), IntervalSweep):
        values = [str(interval.start), str(interval.end)]
    else:
        values = list(override.sweep_string_iterator())
        if override.is_range_sweep():
            values = values[:1] + values[1:][-1:]
    return [f"{override.get_key_element()}={value}" for value in values]


def _table(command: str, sweep: Path, jobs: dict[int, dict[str, Any]]) -> Table:
    keys = list(dict.fromkeys(key for job in jobs.values() for key in job["swept"]))
    headers, rows = ["job", *keys, "state"], []
    metrics = [job["metric"] or "BLEU" for job in jobs.values() if job["state"] == "finished"]
    metric = " or ".join(dict.fromkeys(metrics)) or "BLEU"
    for number, job in jobs.items():
        row = [str(number), *(job["swept"].get(key, "") for key in keys), job["state"]]
        score = "" if job["score"] is None else f"{job['score']:.{4 if job['metric'] else 2}f}"
        rows.append(row + [score] * (command in _SCORES))
    note = ""
    if metrics and command not in ("train", "distill"):  # nat-train writes the report itself
        report = shlex.join(["nat-report", str(sweep), "--out", f"{sweep.absolute()}_report"])
        note = f"For figures and tables, run: {report}"
    return Table(
        name="sweep",
        title=f"The jobs in {sweep}",
        headers=[*headers, _SCORES[command].format(metric)] if command in _SCORES else headers,
        rows=rows,
        note=note,
        text_columns=len(headers),
    )
