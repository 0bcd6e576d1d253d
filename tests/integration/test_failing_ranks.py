"""A failure on one rank ends the whole job, with that rank's message."""

import os
import socket
import subprocess

import pytest
from helpers import BIN, QUICK, ROOT, Outcome, train

from nat_lightning.store.run_folder import RunFolder


def failing(how):
    target = "_target_:support.failing_rank.FailOnSecondRank"
    return "trainer.accelerator=cpu", f"+callbacks.failing={{{target},how:{how}}}"


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("bug", 'Rank 1 failed: KeyError: "the second rank\'s own fault"'),
        ("killed", "The training process of device 1 was killed by signal 9."),
    ],
)
def test_a_failing_rank_ends_its_peers(how, message, tmp_path, capfd):
    outcome = train("run", "trainer.devices=2", *failing(how))
    assert outcome.status == 1
    assert outcome.err.endswith(f"error: {message}\n")
    assert ("failing_rank.py" in outcome.err) == (how == "bug")  # its traceback
    assert "Traceback" not in capfd.readouterr().err
    status = RunFolder(tmp_path / "run").read_status()
    assert (status["state"], status["error"]) == ("failed", message)


def test_a_failing_rank_ends_the_other_slurm_node():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    slurm = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_NODELIST": "127.0.0.1"}
    shared = os.environ | slurm | {"MASTER_PORT": str(port), "PYTHONPATH": str(ROOT / "tests")}
    command = [BIN / "nat-train", *QUICK, "run_dir=run", "trainer.num_nodes=2", *failing("refusal")]
    nodes = [
        subprocess.Popen(
            command, env=shared | {"SLURM_NODEID": node}, stderr=subprocess.PIPE, text=True
        )
        for node in "01"
    ]
    for node in nodes:
        messages = node.communicate(timeout=300)[1]
        Outcome(node.returncode, "", messages).refused("Rank 1 failed: the second rank's own fault")
