"""Does one device's part of a training job, or a distillation. `ranks.py` runs this module."""

import json
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import torch.distributed as dist

from nat_lightning.base.errors import Interrupted, UserError
from nat_lightning.base.plugins import show_log_of
from nat_lightning.base.settings import settings_of
from nat_lightning.base.terminal import describe, keep_note, reporting_errors
from nat_lightning.config.fine_tuning import told_to_teacher
from nat_lightning.config.schema import section
from nat_lightning.config.training import build_job
from nat_lightning.data.settings import DataSettings
from nat_lightning.distillation.distill import distill_shard
from nat_lightning.distillation.settings import DistillationSettings
from nat_lightning.launch.invocation import recording, targets_in
from nat_lightning.launch.ranks import Order
from nat_lightning.report.console_tables import print_guide, print_results, print_samples
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.files import DamagedFileError, write_bytes
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.fitting import is_first_process
from nat_lightning.training.run import train
from nat_lightning.training.settings import TrainerSettings


def work(order: Order) -> None:
    """Train on this process's device, and print the results from the first process."""
    if order.distillation:
        return _distil(order.config, order.distillation)
    for note in order.notes:
        keep_note(note)
    for target in targets_in(order.config):
        show_log_of(target)
    job = build_job(order.config)
    expected = job.trainer.process_count
    if "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) != expected:
        raise UserError(
            f"The launcher started {os.environ.get('WORLD_SIZE', 1)} processes, "
            f"but trainer.devices times trainer.num_nodes is {expected}."
        )
    train(job, while_running=recording(job.run, order.record))
    if is_first_process() and not job.trainer.fast_dev_run:
        run, is_demo = RunFolder(job.folder), job.data.name == "demo" and job.card.iterative
        is_alone = order.config["logger"]["group"] is None  # a sweep's jobs say less
        if is_alone:
            with suppress(DamagedFileError):  # a run without checkpoints cannot make them again
                print_samples(run, most_improved=is_demo)
        print_results(run)
        print(f"The model is in {run.model}")
        if is_demo and is_alone:
            print_guide(run)


def _distil(student: dict[str, Any], keys: dict[str, Any]) -> None:
    trainer = section(TrainerSettings, student, "trainer")
    data = section(DataSettings, student, "data")
    settings = DistillationSettings(**keys, device=str(trainer.device), precision=trainer.precision)
    decode = dict.fromkeys(settings_of(Decoding))
    distill_shard(settings, told_to_teacher(student), data, decode, student["teacher_beam"])


def work_here(order: Order) -> None:
    """Train in the command's own process, which may be one of torchrun's ranks."""
    try:
        work(order)
    except Exception as fault:
        if dist.is_initialized() and dist.get_world_size() > 1:
            _fail(fault, dist.get_rank(), None)
        raise


def _fail(fault: BaseException, rank: int | None, reports: Path | None) -> NoReturn:
    """End a failed rank without Python's exit handlers, in which NCCL would wait for its peers.

    The failure goes in the folder `reports`, for the process that started the ranks, or is printed.
    """
    is_explained = isinstance(fault, UserError | OSError)
    message = describe(fault) if is_explained else f"{type(fault).__name__}: {fault}"
    message = message if rank is None else f"Rank {rank} failed: {message}"
    details = "" if is_explained else "".join(traceback.format_exception(fault))
    try:
        sys.stdout.flush()
        if reports is None:
            print(f"{details}error: {message}", file=sys.stderr, flush=True)
        else:
            report = reports / f"{time.time_ns()}-{rank}.json"
            write_bytes(report, json.dumps([message, details]).encode())
            time.sleep(10)
    finally:
        os._exit(1)


def _stop_when_input_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _main() -> None:
    reports = Path(sys.argv[1])
    order = Order(**json.loads((reports / "order").read_text()))
    rank = int(os.environ["RANK"]) if "RANK" in os.environ else None
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    with reporting_errors():
        try:
            work(order)
        except Interrupted as stop:
            if not is_first_process():
                sys.exit(stop.exit_status)
            raise
        except (Exception, SystemExit) as fault:
            _fail(fault, rank, reports)


if __name__ == "__main__":
    _main()
