"""A logged-in user's run, when W&B's server cannot be reached or stops answering."""

import pytest
import wandb
from support.wandb_server import wandb_server

from nat_lightning.store.run_folder import RunFolder
from nat_lightning.training import loggers as wandb_run
from nat_lightning.training.settings import LoggerSettings


@pytest.fixture
def stand_in(monkeypatch):
    with wandb_server() as server:
        wandb.teardown()  # so that it reads its settings anew
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setattr(wandb_run, "_FINISH_SECONDS", 1)
        yield server
        wandb.teardown()  # as at a program's exit, where it must not wait for the server


def test_without_a_network_the_run_goes_offline(stand_in, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(wandb_run, "_CONNECT_SECONDS", 1)
    stand_in.is_up = False
    logger = wandb_run.WandbRun(LoggerSettings(), RunFolder(tmp_path), {})
    logger.log_table("samples", ["source"], [["Der Hund."]], 1)
    logger.close(succeeded=True)
    assert f"wandb sync {tmp_path}/wandb/offline-run-*" in capsys.readouterr().err
    assert list(tmp_path.glob("wandb/offline-run-*/files/media/table/samples*"))


def test_an_outage_costs_no_curve_and_does_not_hold_up_the_exit(
    stand_in, tmp_path, capsys, monkeypatch
):
    def times_out(*_):
        raise wandb.errors.AuthenticationError("The service did not respond in time.")

    logger = wandb_run.WandbRun(LoggerSettings(), RunFolder(tmp_path), {})
    stand_in.is_up = False
    monkeypatch.setattr("wandb.Run.log_artifact", times_out)  # as it does after twenty seconds
    for step in (1, 2):
        logger.log_table("samples", ["source"], [["Der Hund."]], step)
    logger.log_metrics({"later/curve": 1.0}, 3)
    logger.close(succeeded=True)
    (part,), messages = tmp_path.glob("wandb/run-*"), capsys.readouterr().err
    assert messages.count("no more tables") == 1
    assert f"wandb sync --include-online {part}" in messages
    wandb.teardown()
    assert b"later/curve" in next(part.glob("*.wandb")).read_bytes()
