"""The module and datamodule in a user's own Trainer, and checkpoints as models."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from helpers import ROOT, config, nat, results, write, write_corpus
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch.testing import assert_close

import nat_lightning
from nat_lightning import (
    GlanceProbe,
    LayerBleu,
    TranslationDataModule,
    TranslationModule,
    TranslationWarning,
    Translator,
    UserError,
)
from nat_lightning.config.training import build_job
from nat_lightning.evaluation.scores import Bleu
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.training.hyperparameters import describe_objective, rebuild_objective

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")

RELEASED = ROOT / "tests/released/0.1.0"
OLD_CHECKPOINT = RELEASED / "run/checkpoints/step-0000100.ckpt"
CORPUS = {"dir": RELEASED / "corpus", "src": "de", "tgt": "en"}
SHAPE = {"width": 16, "ffn_width": 16, "heads": 2, "encoder_layers": 1, "decoder_layers": 2}
SENTENCES = ["Der Hund sieht die Katze.", "", "Im Garten gibt die Frau dem Kind einen Apfel nicht."]


def trainer_with(**options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return pl.Trainer(**{"logger": False, **quiet, **options})


def small_data(**keys):
    return TranslationDataModule(**CORPUS, **{"vocab_size": 200, "tokens_per_update": 900, **keys})


def new_module(objective=None, **options):
    data = small_data()
    return TranslationModule.for_data(data, objective, **SHAPE, **options), data


def released_module():
    """A model that has learned a little, and its corpus in several held-out batches."""
    module = TranslationModule.load_from_checkpoint(OLD_CHECKPOINT)
    return module, small_data(vocabulary=module.tokenizer, micro_batch_tokens=90)


def test_the_manuals_programs_run_in_order(tmp_path):
    write_corpus(tmp_path / "corpus")
    page = (ROOT / "docs/extending.md").read_text().partition("## Training from Python")[2]
    program = "".join(re.findall(r"```python\n(.*?)```", page, re.S))
    program += (ROOT / "tests/compatibility/programs/own_trainer.txt").read_text()
    lengths = "max_steps=300, val_check_interval=100"
    assert lengths in program
    scope = {}
    exec(program.replace(lengths, "max_steps=4, val_check_interval=2"), scope)
    assert scope["scores"].keys() == {"test/bleu"}
    assert [len(batch) for batch in scope["batches"]] == [2]
    assert scope["trainer"].global_step == 3 * len(scope["data"].train_dataloader())


def test_lightnings_callbacks_and_loggers_see_the_metrics():
    module, data = new_module()
    every = len(data.train_dataloader()) + 1  # longer than an epoch
    best = ModelCheckpoint(monitor="val/bleu", mode="max", save_top_k=-1)
    never_better = EarlyStopping("val/bleu", mode="max", min_delta=100, patience=1)
    trainer = trainer_with(
        max_steps=100,
        val_check_interval=every,
        log_every_n_steps=2,
        callbacks=[best, never_better, LayerBleu(), GlanceProbe([0.5], 4)],
        logger=CSVLogger("logs"),
    )
    trainer.fit(module, data)
    assert trainer.global_step == 2 * every
    assert len(best.best_k_models) == 2
    metrics = trainer.callback_metrics
    assert metrics["val/bleu"] == metrics["val/bleu_layer_2"]
    assert {"train/loss", "train/lr", "glance/layer_1/lambda1_0.5/accuracy"} <= metrics.keys()
    rows = list(
        csv.DictReader(Path("logs/lightning_logs/version_0/metrics.csv").read_text().splitlines())
    )
    losses = {int(row["step"]) + 1: row["train/loss"] for row in rows if row["train/loss"]}
    assert list(losses) == list(range(2, 2 * every + 1, 2))
    assert len(set(losses.values())) == len(losses)


def test_scores_and_predictions_are_the_translators():
    module, data = released_module()
    translator, trainer = Translator.load(RELEASED / "run"), trainer_with()
    assert len(data.val_dataloader()) > 1
    for split, loop, name in (("valid", trainer.validate, "val"), ("test", trainer.test, "test")):
        held_out = data.prepared.held_out[split]
        outputs = translator.translate(held_out.sources)
        expected = Bleu(outputs, held_out.references).score
        assert expected > 0
        assert loop(module, data, verbose=False) == [{f"{name}/bleu": pytest.approx(expected)}]
    assert trainer.predict(module, data) == [outputs]
    assert module(SENTENCES, iterations=3) == translator.translate(SENTENCES, iterations=3)
    assert module.network.training


def test_a_limit_scores_those_sentences_against_their_own_references():
    module, data = released_module()
    trainer = trainer_with(limit_val_batches=1, callbacks=[LayerBleu()])
    (scores,) = trainer.validate(module, data, verbose=False)
    batch = next(iter(data.val_dataloader()))
    references = [data.prepared.held_out["valid"].references[index] for index in batch.indices]
    assert 0 < len(references) < len(data.prepared.held_out["valid"])
    expected = Bleu(module(batch.sources), references).score
    assert scores["val/bleu"] == scores["val/bleu_layer_2"] == pytest.approx(expected)


@pytest.mark.parametrize("limit", ["max_steps", "max_epochs"])
def test_resuming_from_any_update_is_exact(limit):
    whole, data = new_module()
    epoch = len(data.train_dataloader())
    options = {limit: 2 if limit == "max_epochs" else 2 * epoch, "limit_val_batches": 1}
    savers = [
        ModelCheckpoint("steps", "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint("epochs", "{epoch}", save_top_k=-1),
    ]
    trainer = trainer_with(**options, callbacks=savers)
    trainer.fit(whole, data)
    assert (trainer.global_step, trainer.current_epoch) == (2 * epoch, 2)
    for path in ("steps/step=1.ckpt", f"steps/step={epoch}.ckpt", "epochs/epoch=0.ckpt"):
        resumed = TranslationModule.load_from_checkpoint(path)
        trainer = trainer_with(**options, enable_checkpointing=False)
        trainer.fit(resumed, small_data(), ckpt_path=path, weights_only=True)
        assert trainer.global_step == 2 * epoch, path
        assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_build_and_plain_values_train_as_nat_train_does():
    keys = {**CORPUS, "vocab_size": 200, "tokens_per_update": 900}
    overrides = [
        "data=text",
        *(f"data.{key}={value}" for key, value in keys.items()),
        *(f"size.{key}={value}" for key, value in SHAPE.items()),
    ]
    run = (
        "trainer.max_steps=3",
        "trainer.precision=fp32",
        "trainer.accelerator=cpu",
        "run_dir=run",
    )
    nat("train", *overrides, *run, "logger=csv", "callbacks=none", "decode.iterations=1").ok()
    expected = TranslationModule.load_from_checkpoint("run/checkpoints/last.ckpt")
    for module, data in (nat_lightning.build(*overrides), new_module()):
        trainer_with(max_steps=3).fit(module, data)
        assert module.hparams == expected.hparams
        assert_close(module.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "options", [{"fast_dev_run": True}, {"max_steps": 1, "precision": "bf16-mixed"}]
)
def test_other_trainer_options(options):
    module, data = new_module()
    trainer = trainer_with(**options, profiler="simple", val_check_interval=1)
    trainer.fit(module, data)
    assert {"train/loss", "val/bleu"} <= trainer.callback_metrics.keys()
    assert module.engine.model.precision == ("bf16" if "precision" in options else "fp32")


def test_a_run_limited_only_by_time_keeps_its_rate():
    trainer = trainer_with(max_time={"seconds": 0.05})
    with pytest.warns(TranslationWarning, match="never decays"):
        trainer.fit(*new_module(optim={"warmup_steps": 0}))
    assert trainer.callback_metrics["train/lr"] == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ({"gradient_clip_val": 0.5}, "optim.clip_norm=0.5"),
        ({"accumulate_grad_batches": 2}, "data.tokens_per_update"),
        ({"precision": "bf16-true"}, "bf16-mixed"),
    ],
)
def test_an_option_that_cannot_work_names_the_one_that_does(option, advice):
    with pytest.raises(UserError, match=advice):
        trainer_with(max_steps=1, **option).fit(*new_module())


def test_another_vocabulary_is_refused():
    module, _ = new_module()
    with pytest.raises(UserError, match=r"vocabulary=module\.tokenizer"):
        trainer_with(max_steps=1).fit(module, small_data(vocab_size=100))
    with pytest.raises(UserError, match="another vocabulary"):
        trainer_with().test(module, small_data(), ckpt_path=OLD_CHECKPOINT)


def test_a_checkpoint_never_imports_the_objective_that_it_names(tmp_path, monkeypatch):
    module, data = new_module()
    trainer = trainer_with(max_steps=1)
    trainer.fit(module, data)
    trainer.save_checkpoint("mine.ckpt")
    checkpoint = torch.load("mine.ckpt", weights_only=True)
    checkpoint["hyper_parameters"]["objective"]["reveal"]["_target_"] = "my_rules.Rule"
    torch.save(checkpoint, "mine.ckpt")
    write(tmp_path / "my_rules.py", ["class Rule: ..."])
    monkeypatch.syspath_prepend(tmp_path)
    loaded = TranslationModule.load_from_checkpoint("mine.ckpt")
    assert loaded(SENTENCES) == module(SENTENCES)
    with pytest.raises(UserError, match="objective="):
        trainer_with(max_steps=1).fit(loaded, data)
    assert "my_rules" not in sys.modules


def test_a_misspelt_decoding_default_is_refused_before_training():
    with pytest.raises(UserError, match="Did you mean iterations"):
        new_module(decoding={"iteration": 4})


def test_every_built_in_objective_is_rebuilt_from_its_description():
    for path in ROOT.glob("conf/model/*.yaml"):
        described = describe_objective(build_job(config(f"model={path.stem}")).objective)
        rebuilt = rebuild_objective(json.loads(json.dumps(described)))
        assert describe_objective(rebuilt) == described, path.stem


def test_saving_replaces_only_a_model(tmp_path):
    module, _ = released_module()
    for _ in range(2):
        module.save("model")
    assert Model.load(Path("model")).description == Model.load(RELEASED / "run").description
    notes = write(tmp_path / "model/notes.txt", ["mine"])
    module.save("model")
    write(tmp_path / "model/model.json", [Path("model/model.json").read_text()])
    for folder in ("model", ".", notes):
        with pytest.raises(UserError, match=r"has changed|not a model|is a file"):
            module.save(folder)
    assert notes.exists()


def test_commands_take_a_checkpoint_in_place_of_a_model():
    shutil.copytree(RELEASED / "run", "run")
    checkpoint, text = "run/checkpoints/last.ckpt", "\n".join(SENTENCES)
    assert (
        nat("translate", checkpoint, stdin=text).ok().out == nat("translate", "run", stdin=text).out
    )
    nat("evaluate", f"run={checkpoint}", "run_dir=again", "ter=false").ok()
    old, new = (results(Path(name))["results"][0] for name in ("run", "again"))
    assert new["chrf"] == pytest.approx(old["chrf"]) != 0
    Path("cut.ckpt").write_bytes(Path(checkpoint).read_bytes()[:1000])
    nat("translate", "cut.ckpt").refused("cut.ckpt", "truncated")


def test_translating_from_a_checkpoint_needs_no_lightning():
    program = (
        f"import sys, nat_lightning; nat_lightning.Translator.load({str(OLD_CHECKPOINT)!r});"
        "sys.exit('pytorch_lightning' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_two_devices_score_each_sentence_once():
    """In a process of its own, since forking needs one that has not used torch's threads."""
    program = f"""
import json, pytorch_lightning as pl, torch
from nat_lightning import LayerBleu, TranslationDataModule, TranslationModule
torch.set_num_threads(1)
scores = []
for tokens, options in [(90, dict(devices=2)), (4096, dict(devices=2)), (90, dict())]:
    module = TranslationModule.load_from_checkpoint({str(OLD_CHECKPOINT)!r},
        optim=dict(lr=0, muon_lr=0))
    data = TranslationDataModule(dir={str(CORPUS["dir"])!r}, src="de", tgt="en",
        distilled={str(RELEASED / "distilled")!r},
        vocabulary=module.tokenizer, micro_batch_tokens=tokens, tokens_per_update=100)
    trainer = pl.Trainer(accelerator="cpu", strategy="ddp_fork" if options else "auto", **options,
        max_steps=2, val_check_interval=2, callbacks=[LayerBleu()], logger=False)
    trainer.fit(module, data)
    validated = [float(trainer.callback_metrics[key]) for key in ("val/bleu", "val/bleu_layer_1")]
    scores.append([*validated, trainer.test(module, data)[0]["test/bleu"]])
json.dump(scores, open("scores.json", "w"))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    *shared, alone = json.loads(Path("scores.json").read_text())
    assert min(alone) > 0
    assert shared == [alone, alone]
