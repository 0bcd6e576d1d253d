"""A whole run of nat-train: plan it, train, choose the model and score it."""

import hashlib
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from torch import Tensor

from nat_lightning.base.errors import UserError, warn
from nat_lightning.base.terminal import say
from nat_lightning.data.leaks import require_unseen
from nat_lightning.data.prepared import describe
from nat_lightning.data.shortlist import shortlist_of_corpus
from nat_lightning.evaluation.grid import evaluate_grid, expand_grid
from nat_lightning.evaluation.metrics import named_metrics
from nat_lightning.evaluation.results import write_results
from nat_lightning.evaluation.samples import write_samples
from nat_lightning.inference.backends.fine_tuned import load_model
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.engine import Engine
from nat_lightning.search.decoding import Decoding
from nat_lightning.store.identity import MadeFrom, describe_run, weights_hash
from nat_lightning.store.results import (
    keep_earlier,
    replacing_results,
    results_for,
    updates_of,
    whole_weights,
)
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training.checkpoints import (
    average_weights,
    newest_checkpoint,
    readable_best,
    remove_unlisted,
)
from nat_lightning.training.datamodule import TranslationDataModule
from nat_lightning.training.fitting import announce, fast_dev_run, fit, is_first_process
from nat_lightning.training.initialisation import count_unalignable
from nat_lightning.training.job import Job
from nat_lightning.training.loggers import MetricsFile, WandbRun
from nat_lightning.training.module import TranslationModule
from nat_lightning.training.plan import Action, Plan, Request, Snapshot, conflicts, plan
from nat_lightning.training.schedule import RunState, best_name
from nat_lightning.version import __version__

_TRAINING = (Action.START, Action.RESUME, Action.EXTEND)
_CHOICE = ("saved", "averaged_steps", "validation")  # what results say of the saved weights


def train(job: Job, while_running: AbstractContextManager[object] | None = None) -> None:
    """Do one device's part in a job. The first process alone writes to the run folder.

    That process enters `while_running` once the job has proved to have work, and not before.
    """
    job.require_installed()
    if job.trainer.fast_dev_run:
        fast_dev_run(job, job.datamodule())
    elif is_first_process():
        with job.run.claimed("nat-train"):
            found, decided, data = _decide(job)
            if decided.message:
                say(decided.message)
            if decided.action is Action.NOTHING:
                say(f"{job.folder} is already finished.")
            else:
                _Run.of(job, found, decided, data).carry_out(while_running or nullcontext())
    else:
        found, decided, data = _decide(job)
        if decided.action in _TRAINING:
            run = _Run.of(job, found, decided, data)
            fit(job, run.module, run.data, run.state, found.checkpoint, loggers=[])


def needs_no_work(job: Job) -> bool:
    """Tell whether `train` would find the job finished. This changes nothing in its folder."""
    with suppress(UserError):  # which `train` will report
        if job.run.read_status().get("state") == "finished" and not job.trainer.fast_dev_run:
            return _decide(job)[1].action is Action.NOTHING
    return False


def _decide(job: Job) -> tuple[Snapshot, Plan, TranslationDataModule | None]:
    """Plan the job, and raise its refusal. The corpus is that of the checkpoint, if any."""
    found, request, data = Snapshot.of(job.run), Request(job.config), None
    with suppress(UserError):  # preparing the corpus says what is wrong with a distilled one
        request = Request(job.config, MadeFrom.of(job.config, data_fingerprint=""))
    # A corpus can take an hour to prepare, so a changed setting is refused without it.
    if found.state and not conflicts(found, request) and (data := job.data_of(found.state)):
        request = replace(request, schedule=job.schedule(data))
    decided = plan(found, request)
    if decided.action is Action.REFUSE:
        raise UserError(decided.message)
    return found, decided, data


@dataclass(frozen=True)
class _Run:
    """A job that has work to do, with its corpus, its module and its progress."""

    job: Job
    found: Snapshot
    action: Action
    data: TranslationDataModule
    module: TranslationModule
    state: RunState

    @classmethod
    def of(
        cls, job: Job, found: Snapshot, decided: Plan, data: TranslationDataModule | None
    ) -> "_Run":
        data = data or job.datamodule()
        if decided.action is Action.START and job.config["init_from"]:
            require_unseen(data.prepared, job.data, Path(job.config["init_from"]))
        fingerprint = data.prepared.fingerprint
        state = decided.state or RunState(
            config=job.config,
            data_fingerprint=fingerprint,
            tokenizer=data.prepared.tokenizer.files(),
            made_from=MadeFrom.of(job.config, fingerprint).stored(),
            release=__version__,
        )
        if decided.action in _TRAINING:
            state.best = readable_best(job.run.checkpoints, state.best)
        return cls(job, found, decided.action, data, job.module(data, found.checkpoint), state)

    @property
    def _engine(self) -> Engine[Model]:
        """The module's network in fp32, whatever precision it trains in."""
        model = replace(self.module.engine.model, precision="fp32")
        return Engine(model, batch_tokens=self.job.data.micro_batch_tokens)

    def carry_out(self, while_running: AbstractContextManager[object]) -> None:
        """Make the updates that remain, and then the model and its results."""
        job, run = self.job, self.job.run
        grid = expand_grid(
            self._engine.model, job.config["decode"]
        )  # so a wrong key costs no training
        if self.action is Action.EXTEND and self.found.weights is None:
            self._finalise_model()  # rebuilds it, while its checkpoints are still there
            self.module.network.train()
        if self.action in _TRAINING:
            keep_earlier(run)
        self._record_start()
        with while_running:
            self._train_and_score(grid)

    def _train_and_score(self, grid: list[Decoding]) -> None:
        job, run = self.job, self.job.run
        unalignable = count_unalignable(self.module.network, self.data.prepared)
        wandb, succeeded = WandbRun(job.logger, run, job.config), False
        try:
            if self.action in _TRAINING:
                loggers = [*self._file_loggers(), wandb]
                fit(job, self.module, self.data, self.state, self.found.checkpoint, loggers)
            rows = self._evaluate(grid, unalignable_pairs=unalignable, **self._finalise_model())
            wandb.log_outcome(rows, run.model)
            run.write_config(job.config)
            run.update_status(state="finished")
            run.log_line(f"Finished, with the model in {run.model}")
            succeeded = True
        finally:
            wandb.close(succeeded)

    def _record_start(self) -> None:
        """Write what the run trains on into its folder, and tell the user what is doubtful."""
        run, data, optim, state = self.job.run, self.data.prepared, self.job.optimiser, self.state
        run.update_status(
            state="running",
            error=None,
            data_fingerprint=data.fingerprint,
            made_from=state.made_from,
            release=state.release,
        )
        # A run that is only scored again gets its config after the results, to match those kept.
        if not (self.action is Action.RESCORE and self.found.has_current_results):
            run.write_config(self.job.config)
        with run.held_out_files.replacing(set_aside=True) as partial:
            for split, held_out in data.held_out.items():
                held_out.save(RunFolder(partial).held_out(split))
        say(describe(data.report))
        self.data.scorers["test"].warn_of_doubtful_references()
        last_update = self.job.schedule(self.data).max_steps
        if optim.schedule == "inverse_sqrt" and optim.warmup_steps > last_update:
            warn(
                f"The run ends before its optim.warmup_steps={optim.warmup_steps} do, "
                "so it never reaches its peak rate."
            )

    def _file_loggers(self) -> list[Logger]:
        run, step = self.job.run, self.state.step
        loggers: list[Logger] = [MetricsFile(run.metrics, step)]
        if self.job.logger.tensorboard:
            # Points after the checkpoint are purged, since those updates are made again.
            options: dict[str, Any] = {"default_hp_metric": False, "purge_step": step + 1}
            loggers.append(TensorBoardLogger(run.path, "tensorboard", "", **options))
        return loggers

    def _finalise_model(self) -> dict[str, Any]:
        """Give the model the weights that the run ends with, and say which those are.

        A whole model that was scored at this update stays, whatever has become of the checkpoints.
        """
        run, stored = self.job.run, whole_weights(self.job.run)
        self.module.network.to(self.job.trainer.device).eval()
        if (results := results_for(run, stored)) and updates_of(results) == self.state.step:
            self.module.network.load_state_dict(load_model(run.model).network.state_dict())
            return {key: results["training"][key] for key in _CHOICE}
        weights, choice = self._choose_weights()
        self.module.network.load_state_dict(weights)
        if (checksum := hashlib.sha256(safetensors.torch.save(weights)).hexdigest()) != stored:
            keep_earlier(run)
            if not results_for(run, checksum):
                # The old results are removed first, so that they never lie beside another model.
                with replacing_results(run):
                    pass
            model = self._engine.model
            if model.network.runtime is not None:
                say("Learning a shortlist")
                model.shortlist = shortlist_of_corpus(self.data.prepared, model.output_size)
            model.save(run.model, set_aside=True)
        remove_unlisted(run.checkpoints, self.state.best_names())
        return choice

    def _choose_weights(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return the best checkpoints' average, or the best one alone if it validates better."""
        folder = self.job.run.checkpoints
        paths = {
            step: folder / best_name(step) for _, step in readable_best(folder, self.state.best)
        }
        if not paths:
            newest = newest_checkpoint(folder)[0]
            assert newest is not None  # the run has resumed from it, or has just saved it
            paths = {self.state.step: newest}
            say(f"warning: no best checkpoint is whole, so the model is that of {newest}.")
        steps = {"average": [*paths], "best": [*paths][:1]}
        weights = {name: average_weights([paths[s] for s in each]) for name, each in steps.items()}
        saved, scores = "best", None
        if len(paths) > 1:
            # The best is scored again, since training may have validated it in another precision.
            scores, merits = {}, {}
            for name, each in weights.items():
                scores[name], merits[name] = self._validate(each)
            saved = "best" if merits["best"] > merits["average"] else "average"
            kinds = {
                "average": f"the average of {len(paths)} checkpoints",
                "best": f"the best checkpoint, of update {steps['best'][0]}",
            }
            other = "best" if saved == "average" else "average"
            announce(
                self.job.run,
                f"The model is {kinds[saved]}. Its validation {self.job.trainer.best_by or 'BLEU'} "
                f"is {scores[saved]:.4g}, against {scores[other]:.4g} for {kinds[other]}.",
            )
        return weights[saved], dict(
            zip(_CHOICE, (saved, sorted(steps[saved]), scores), strict=True)
        )

    def _validate(self, weights: dict[str, Tensor]) -> tuple[float, float]:
        """Score weights as a validation does. Returns the score, and it as a number to maximise."""
        self.module.network.load_state_dict(weights)
        scorer = self.data.scorers["valid"]
        translations = scorer.reading(self._engine).translate(
            scorer.held_out.sources, self.module.validation_decoding()
        )
        outputs = [each.text for each in translations]
        for metric in named_metrics((), self.job.trainer.best_by):  # none for BLEU
            score = scorer.scored(outputs, [metric]).by_metric[metric.name].score
            return score, metric.merit(score)
        bleu = scorer.bleu(outputs).score
        return bleu, bleu

    def _evaluate(self, grid: list[Decoding], **training: Any) -> list[dict[str, Any]]:
        """Write the run's samples and results, and return the rows. `training` is recorded too."""
        job, scorers, state, engine = self.job, self.data.scorers, self.state, self._engine
        chosen = {str(split): scorers[split] for split in job.evaluate.splits}
        context = describe_run(job.config, state.data_fingerprint, state.made_from)
        context["training"] = {
            "updates": state.step,
            "target_tokens": state.target_tokens,
            "seconds": round(state.seconds, 1),
            "precision": job.precision,
            **training,
            "data": self.data.prepared.report,
        }
        with replacing_results(job.run) as new:
            write_samples(new, scorers["valid"].reading(engine), scorers["valid"].held_out)
            rows = evaluate_grid(engine, chosen, grid, new.path, job.evaluate.ter, job.metrics)
            write_results(new, engine, rows, weights_hash(job.run.model), **context)
        return rows
