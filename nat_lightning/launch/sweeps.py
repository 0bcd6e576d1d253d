"""A sweep: where its jobs go, the check of them all beforehand, and the table that ends it."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override
from omegaconf import OmegaConf

from nat_lightning.config.composition import Composer
from nat_lightning.config.overrides import job_name, swept_values
from nat_lightning.report.console_tables import print_table
from nat_lightning.report.table_files import Table
from nat_lightning.store.ownership import OwnFiles

_SCORES = {"train": "validation {}", "evaluate": "{}"}
# Hydra and its sweepers write these in a sweep's folder. Each is known by its first key.
_HYDRAS_FILES = {"multirun.yaml": b"hydra:", "optimization_results.yaml": b"name:"}


def swept_mark(sweep: Path, key: str) -> Path:
    """Return the file that records that jobs in this folder have been named by `key`."""
    return sweep / ".swept" / key.replace("/", ".")


def optimiser_defaults(sweeper: Any, typed: list[str]) -> list[str]:
    """Return the overrides that make Optuna maximise, and repeat its trials on a rerun."""
    wanted = {}
    if "optuna" in sweeper._target_:
        wanted["hydra.sweeper.direction"] = "maximize"
        if OmegaConf.select(sweeper, "sampler.seed", default=0) is None and not sweeper.storage:
            wanted["hydra.sweeper.sampler.seed"] = "1"
    return [f"{key}={value}" for key, value in wanted.items() if key not in typed]


def check_jobs(composer: Composer, arguments: list[str]) -> None:
    """Check the first job's config, and then each other swept value in it, one at a time."""
    parser = OverridesParser.create(composer.loader())
    overrides = {each.get_key_element(): each for each in parser.parse_overrides(arguments)}
    values = {key: _values(each) for key, each in overrides.items()}
    first = {key: choices[0] for key, choices in values.items() if choices}
    others = [first | {key: other} for key, choices in values.items() for other in choices[1:]]
    for job in (first, *others):
        with composer.composed(list(job.values())) as config:
            composer.checked(config)


def _values(override: Override) -> list[str]:
    """Split an override into one for each value. A range or an interval gives its two ends."""
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if isinstance(interval := override.value(), IntervalSweep):
        values = [str(interval.start), str(interval.end)]
    else:
        values = list(override.sweep_string_iterator())
        if override.is_range_sweep():
            values = values[:1] + values[1:][-1:]
    return [f"{override.get_key_element()}={value}" for value in values]


@dataclass(frozen=True)
class SweepJob:
    """The job of a sweep that is running in this process."""

    number: int
    sweep: Path
    name: str  # of its folder
    swept: dict[str, str]

    @classmethod
    def current(cls, typed: list[str]) -> "SweepJob":
        """Describe the running job. `typed` are the command line's keys, with any plus they had."""
        state = HydraConfig.get()
        fixed = state.job.config.override_dirname.exclude_keys
        plus = {each.lstrip("+"): each for each in typed}
        # A name sorts its keys as they were typed, so the pluses that we added are undone.
        pairs = (each.lstrip("+").partition("=") for each in state.overrides.task)
        overrides = [
            f"{plus[key]}={value}" if key in plus else given
            for given, (key, _, value) in zip(state.overrides.task, pairs, strict=True)
        ]
        swept, sweep = swept_values(overrides, fixed), Path(state.sweep.dir).expanduser().absolute()
        for mark in (swept_mark(sweep, key) for key in swept):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
        if "BasicSweeper" in state.sweeper._target_:
            return cls(state.job.num, sweep, job_name(overrides, fixed), swept)
        # An optimiser draws long fractions, and may draw the same values twice.
        short = job_name((f"{key}={_rounded(value)}" for key, value in swept.items()), ())
        return cls(state.job.num, sweep, f"trial-{state.job.num}_{short}".rstrip("_"), swept)

    def record(
        self, outcomes: Path, state: str, score: float | None = None, metric: str | None = None
    ) -> None:
        """Leave the job's outcome in a file, since a launcher may run it on another machine."""
        if outcomes.is_dir():
            outcome = {"swept": self.swept, "state": state, "score": score, "metric": metric}
            (outcomes / f"{self.number}.json").write_text(json.dumps(outcome))


def _rounded(value: str) -> str:
    try:
        return f"{float(value):.4g}" if "." in value else value
    except ValueError:
        return value


@contextmanager
def summarised(command: str, sweep: Path) -> Iterator[Path]:
    """Yield a folder for the jobs' outcomes, and print their table however the sweep ends."""
    paths = (sweep / name for name in _HYDRAS_FILES if (sweep / name).is_file())
    hydras = [path for path in paths if path.read_bytes().startswith(_HYDRAS_FILES[path.name])]
    OwnFiles(sweep, "sweep", hydras.copy).require_replaceable(dict.fromkeys(_HYDRAS_FILES))
    sweep.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".outcomes-", dir=sweep.absolute()) as outcomes:
        try:
            yield Path(outcomes)
        finally:
            found = {int(p.stem): json.loads(p.read_text()) for p in Path(outcomes).iterdir()}
            if found:
                print_table(_table(command, sweep, dict(sorted(found.items()))))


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
    if command != "distill" and any(job["state"] == "finished" for job in jobs.values()):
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
