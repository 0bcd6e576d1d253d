"""Sets up the Trainer of Lightning, and makes the updates that remain of a run."""

import ctypes
import logging
import platform
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning import profilers
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment

from nat_lightning.base.errors import Interrupted
from nat_lightning.base.terminal import say
from nat_lightning.inference.devices import explaining_memory
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.checkpoints import AtomicCheckpointIO, Checkpointer
from nat_lightning.training.datamodule import TranslationDataModule
from nat_lightning.training.job import Job
from nat_lightning.training.module import TranslationModule
from nat_lightning.training.monitor import Monitor, Pacer, Progress, summary
from nat_lightning.training.schedule import RunState
from nat_lightning.training.updates import LIGHTNING_PRECISION

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Raise glibc's thresholds for the rest of the process. Elsewhere this does nothing."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 1 << 28)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def is_first_process() -> bool:
    """Tell whether this is rank 0, which can be asked before there is a Trainer."""
    environment = LightningEnvironment()
    return environment.node_rank() == environment.local_rank() == 0


def first_slurm_node(nodes: str) -> str:
    """Return the first host in a SLURM node list, such as gpu07 in "gpu[07-09,12]"."""
    return SLURMEnvironment.resolve_root_node_address(nodes)


_PROFILERS: dict[str, Any] = {
    "simple": profilers.SimpleProfiler,
    "advanced": profilers.AdvancedProfiler,
    "pytorch": profilers.PyTorchProfiler,
}


@contextmanager
def quiet_trainer(precision: str, **options: Any) -> Iterator[pl.Trainer]:
    """Yield a Trainer that prints and saves nothing of its own, and starts no process."""
    keep_freed_memory()
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        # Advice about Lightning's own loaders, loggers and devices, which we set deliberately.
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        # Lightning builds DDP on a side stream, which costs a wait and changes no result.
        warnings.filterwarnings("ignore", message="The AccumulateGrad node's stream")
        yield pl.Trainer(
            precision=LIGHTNING_PRECISION[precision],  # type: ignore[arg-type]
            plugins=[AtomicCheckpointIO(), LightningEnvironment()],
            num_sanity_val_steps=0,
            enable_checkpointing=any(isinstance(each, Checkpoint) for each in options["callbacks"]),
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )


def fit(
    job: Job,
    module: TranslationModule,
    data: TranslationDataModule,
    state: RunState,
    checkpoint: Path | None,
    loggers: list[Logger],
) -> None:
    """Make the updates that remain, and raise `Interrupted` if a signal comes first."""
    run, schedule = job.run, job.schedule(data)
    pacer = Pacer(schedule, state)
    checkpointer = Checkpointer(run.checkpoints, schedule, state, pacer)
    with _job_trainer(
        job,
        max_steps=schedule.max_steps,
        callbacks=[*job.callbacks, pacer, checkpointer, Monitor(run), Progress("Training")],
        logger=loggers or False,
        val_check_interval=1,
        limit_val_batches=0,  # until the pacer finds a validation due
    ) as trainer:
        verb = f"Resuming from update {state.step}:" if checkpoint else "Training"
        announce(run, f"{verb} {_describe(job, module)}, in {job.folder}")
        if job.start.validates_first and checkpoint is None:
            _validate(trainer, module, data)
            announce(run, f"Before any update: {summary(trainer)}")
        trainer.fit(module, data, ckpt_path=checkpoint, weights_only=True)
        _show_profile(trainer)
        if pacer.stopped_by is not None:
            name = signal.Signals(pacer.stopped_by).name
            message = f"Stopped by {name} and saved at update {state.step}."
            if trainer.is_global_zero:
                run.log_line(message)
            raise Interrupted(f"{message} Rerun the command to resume.", pacer.stopped_by)
        if not state.is_validated:  # a callback stopped the run between two epochs
            _validate(trainer, module, data)
        if reason := schedule.early_end(state):
            announce(run, f"Stopping early at update {state.step}: {reason}.")


def _validate(trainer: pl.Trainer, module: TranslationModule, data: TranslationDataModule) -> None:
    trainer.limit_val_batches = 1.0
    trainer.validate(module, data, verbose=False)
    trainer.limit_val_batches = 0


def fast_dev_run(job: Job, data: TranslationDataModule) -> None:
    """Carry out `trainer.fast_dev_run`: train, validate and test on a batch or a few."""
    module = job.module(data)
    options = {"fast_dev_run": job.trainer.fast_dev_run, "callbacks": job.callbacks}
    with _job_trainer(job, logger=False, **options) as trainer:
        trainer.fit(module, data)
        _show_profile(trainer)
        outcome = f"{_describe(job, module)}: {summary(trainer)}"
        trainer.test(module, data, verbose=False)
        if trainer.is_global_zero:
            say(f"trainer.fast_dev_run passed for {outcome}. No checkpoint or model was saved.")


@contextmanager
def _job_trainer(job: Job, **options: Any) -> Iterator[pl.Trainer]:
    settings = job.trainer
    profiler = settings.profiler and _PROFILERS[settings.profiler](job.folder, "profile")
    advice = (
        f"Rerun with a lower data.micro_batch_tokens (now {job.data.micro_batch_tokens}): "
        "the run resumes, and each update keeps its tokens."
    )
    with (
        explaining_memory(advice),
        quiet_trainer(
            job.precision,
            accelerator=settings.device.type,
            devices=settings.gpus or settings.device_count,
            num_nodes=settings.num_nodes,
            strategy="ddp" if settings.process_count > 1 else "auto",
            default_root_dir=job.folder,
            profiler=profiler,
            **options,
        ) as trainer,
    ):
        yield trainer


def _describe(job: Job, module: TranslationModule) -> str:
    parameters = module.network.parameter_count(module.network.depth)
    return (
        f"{job.card.name}, {parameters:,} parameters, on {job.trainer.process_count} x "
        f"{job.trainer.device.type} in {job.precision}"
    )


def announce(run: RunFolder, message: str) -> None:
    """Say it in the terminal and in train.log, from the first process only."""
    if is_first_process():
        say(message)
        run.log_line(message)


def _show_profile(trainer: pl.Trainer) -> None:
    profiler = trainer.profiler  # type: ignore[attr-defined]
    if type(profiler) in _PROFILERS.values() and trainer.is_global_zero:
        if isinstance(profiler, profilers.SimpleProfiler):  # the others run to thousands of lines
            say(profiler.summary())
        say(f"The profile is in {Path(profiler.dirpath, 'fit-profile*.txt')}")
