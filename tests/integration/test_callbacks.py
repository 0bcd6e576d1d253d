"""The diagnostics, W&B and the dashboard."""

import json
import subprocess
import sys

import pytest
from helpers import BIN, nat, results, text_data, train, weights

from nat_lightning import Translator
from nat_lightning.report.dashboard import build_workspace
from nat_lightning.store.run_folder import RunFolder, read_metrics


@pytest.fixture(scope="module")
def logged(trained, tmp_path_factory):
    """One update at rate zero from a trained model, with everything on."""
    run = tmp_path_factory.mktemp("logged")
    frozen = (f"init_from={trained()}", "optim.lr=0", "optim.muon_lr=0", "trainer.max_steps=1")
    logging = (
        "callbacks=default",
        "logger=wandb",
        "logger.log_model=true",
        "trainer.precision=fp32",
    )
    grid = ("decode.iterations=[1,2]", "decode.layers=all", "evaluate.splits=[valid,test]")
    assert "W&B failed" not in train(run, *frozen, *logging, *grid).ok().err
    return run


def wandb_summary(run):
    (folder,) = run.glob("wandb/offline-run-*")
    output = subprocess.run(
        [BIN / "wandb", "leet", "summary", "--keys", "*", folder], capture_output=True, check=True
    )
    return json.loads(output.stdout)["summary"]


def test_layerwise_bleu_equals_decoding_from_each_layer(logged):
    curves = read_metrics(logged / "metrics.csv")[1]
    rows = [row for row in results(logged)["results"] if row["split"] == "valid"]
    assert len({row["bleu"] for row in rows}) > 2
    for row in rows:
        key = f"val/bleu{'_T2' if row['iterations'] == 2 else ''}_layer_{row['layers']}"
        assert curves[key] == pytest.approx(row["bleu"], abs=1e-3)
    assert curves["val/bleu"] == curves["val/bleu_layer_3"]


def test_the_probe_reveals_lambda1_times_lambda2_and_that_helps(logged):
    curves = read_metrics(logged / "metrics.csv")[1]
    for layer in (1, 2, 3):
        wrong, key = curves[f"glance/lambda2_layer_{layer}"], f"glance/layer_{layer}/lambda1"
        assert curves[f"{key}_0/revealed"] == 0
        assert curves[f"{key}_0.7/revealed"] == pytest.approx(0.7 * wrong, abs=0.05)
        assert curves[f"{key}_0.7/accuracy"] > curves[f"{key}_0/accuracy"]
        assert curves[f"{key}_0.7/oracle_bleu"] > curves[f"{key}_0/oracle_bleu"]


def test_samples_start_and_end_as_real_translations(logged):
    rows, translator = RunFolder(logged).read_samples(), Translator.load(logged)
    assert len(rows) == 8 * 4 * 3
    for stage, decoding in (((1, 2), {"layers": 2}), ((4, 3), {"iterations": 4})):
        chosen = [row for row in rows if (row["pass"], row["layer"]) == stage]
        assert [row["output"] for row in chosen] == translator.translate(
            [row["source"] for row in chosen], **decoding
        )


@pytest.mark.parametrize("model", ["layerglat", "disco", "at", "layerglat_ctc", "dat"])
def test_callbacks_do_not_change_what_is_learned(model, corpus, tmp_path):
    common = *text_data(corpus), f"model={model}", "trainer.max_steps=3"
    for choice in ("none", "default"):
        train(choice, *common, f"callbacks={choice}").ok()
    assert weights(tmp_path / "none") == weights(tmp_path / "default")


def test_every_dashboard_panel_shows_a_key_that_is_logged(logged):
    summary = wandb_summary(logged)
    workspace, wanted = build_workspace("team", "project", layers=3), []
    for panel in (panel for section in workspace.sections for panel in section.panels):
        if hasattr(panel, "query"):
            wanted.append(panel.query["summaryTable"]["tableKey"])
        elif hasattr(panel, "table_name"):
            wanted.append(panel.table_name)
        else:
            wanted += panel.metrics if hasattr(panel, "metrics") else [panel.x, *panel.y]
    assert len(set(wanted)) > 20
    # The summary leaves tables out. Their files are named KEY_STEP_HASH.table.json.
    (media,) = logged.glob("wandb/offline-run-*/files/media/table")
    tables = {str(path.relative_to(media)).rsplit("_", 2)[0] for path in media.rglob("*.json")}
    assert set(wanted) - summary.keys() - tables == set()
    assert summary["test/bleu"] == pytest.approx(results(logged)["results"][6]["bleu"])
    assert "val/bleu_layer_3" in workspace._to_model().spec.model_dump_json()


def test_the_dashboard_needs_a_login(monkeypatch):
    monkeypatch.setattr("wandb.login", lambda **_: False)
    nat("dashboard", "team").refused("wandb login")


def test_logged_out_is_offline_and_a_resumed_job_keeps_its_run(tmp_path, monkeypatch):
    import wandb

    init, modes = wandb.init, []
    monkeypatch.setattr(wandb, "login", lambda **_: False)
    monkeypatch.setattr(
        wandb, "init", lambda **o: modes.append(o) or init(**{**o, "mode": "offline"})
    )
    monkeypatch.delenv("WANDB_MODE")
    for steps in (2, 3):
        train("run", "logger=wandb", f"trainer.max_steps={steps}").ok()
    assert [options["mode"] for options in modes] == ["offline"] * 2
    assert modes[0]["id"] == modes[1]["id"]
    assert [options["resume"] for options in modes] == ["allow"] * 2  # or a sync keeps one part
    assert modes[0]["config"]["model.glance_ratio"] == 0.5


@pytest.mark.parametrize("fault", ["absent", "failing"])
def test_training_goes_on_without_wandb(fault, tmp_path, monkeypatch):
    if fault == "absent":
        monkeypatch.setitem(sys.modules, "wandb", None)
    else:
        monkeypatch.setattr("wandb.Run.log", lambda *_: 1 / 0)
    assert train("run", "logger=wandb").ok().err.count("W&B failed") == 1
    assert list(read_metrics(tmp_path / "run/metrics.csv")) == [1, 2, 4]
