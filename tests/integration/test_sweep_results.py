"""A sweep is checked before it starts, gives its scores to the sweeper, and ends with a table."""

from pathlib import Path

import pytest
import yaml
from helpers import ROOT, nat, write

from nat_lightning.cli import train as train_command
from nat_lightning.launch.app import run_app


@pytest.fixture
def jobs(monkeypatch):
    """The configs of nat-train's jobs. In place of training, a job scores ten times its seed."""
    configs = []

    def task(invocation):
        configs.append(invocation.config)
        if invocation.config["seed"] == 13:
            raise OSError("unlucky")
        return 10.0 * invocation.config["seed"]

    monkeypatch.setattr(train_command, "main", lambda: run_app("train", task))
    return configs


def folders(jobs):
    return [Path(config["run_dir"]).name for config in jobs]


def test_a_key_that_a_later_job_lacks_stops_the_sweep_before_the_first(jobs):
    outcome = nat("train", "-m", "model=glat,cmlm", "model.glance_ratio=0.1", "run_dir=sweep")
    outcome.refused("model.glance_ratio is not a setting of this model")
    assert not jobs
    assert not Path("sweep").exists()


def test_the_table_has_every_job(jobs):
    outcome = nat("train", "-m", "seed=2,13", "run_dir=my sweep")
    rows = [line.split() for line in outcome.out.splitlines()]
    assert outcome.status != 0
    assert ["0", "2", "finished", "20.00"] in rows
    assert ["1", "13", "failed"] in rows


def test_paths_in_a_sweep_are_taken_as_typed(jobs):
    nat("train", "-m", "data.dir=2024_01,0.10", "run_dir=1e-3").ok()
    assert [config["data"]["dir"] for config in jobs] == ["2024_01", "0.10"]
    assert {Path(config["run_dir"]).parent.name for config in jobs} == {"1e-3"}


def test_an_argument_replaces_a_presets_values_and_names_keep_their_order(jobs):
    nat("train", "sweep=figure3", "model.glance_ratio=0.2", "run_dir=a").ok()
    assert [config["model"]["glance_ratio"] for config in jobs] == [0.2]
    nat(
        "train", "-m", "optim.lr=choice(1)", "model=glat,nat", "+model.decoding.layers=choice(1)"
    ).ok()
    assert folders(jobs)[1] == "layers-1_model-glat_lr-1"


def test_a_preset_keeps_its_default_folder_when_values_are_added(jobs):
    nat("train", "sweep=figure4").ok()
    nat("train", "sweep=figure4", "model.glance_layer=last,random").ok()
    assert len({config["run_dir"] for config in jobs}) == 2 < len(jobs)


def test_optuna_maximises_and_gives_repeated_trials_folders_that_a_rerun_finds(jobs):
    search = ("-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "run_dir=sweep")
    for _ in range(2):
        nat("train", *search, "seed=1,2").ok()
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    assert ({config["seed"] for config in jobs}, best["best_value"]) == ({1, 2}, 20)
    assert len(set(folders(jobs))) == 3
    assert folders(jobs)[:3] == folders(jobs)[3:]


def test_optuna_is_given_the_bleu_of_three_trials():
    outcome = nat(
        *("evaluate", "-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "run_dir=sweep"),
        *(f"run={ROOT}/tests/released/0.1.0/run", "split=valid", "ter=false"),
        *("decode.iterations=range(1,4)", "decode.layers=1,2"),
    ).ok()
    trials = sorted(Path("sweep").glob("trial-*/results.json"))
    scores = [yaml.safe_load(path.read_text())["results"][0]["bleu"] for path in trials]
    assert len(scores) == 3
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    assert best["best_value"] == max(scores)
    assert outcome.out.count("finished") == 3
    assert "nat-report sweep --out" in outcome.out


def test_a_local_searchs_own_key_sweeps_without_a_plus(jobs, tmp_path, isolated_plugins):
    write(
        tmp_path / "mine/plugins/hasty.py",
        [
            "from nat_lightning.search.protocols import ParallelDecoder",
            "from nat_lightning.search.registry import register_search",
            "from nat_lightning.base.settings import setting, settings",
            "@settings()",
            "class Own:",
            "    haste: float = setting(0.5, 'How hasty.', ge=0, le=1)",
            "register_search('hasty', decoder=ParallelDecoder, settings=Own)(lambda *_: None)",
        ],
    )
    command = ("train", "-m", "--config-dir", "mine", "decode.search=hasty")
    nat(*command, "decode.haste=0,2").refused("decode.haste must be a number from 0 to 1")
    nat(*command, "decode.hast=0,1").refused("Did you mean decode.haste?")
    nat(*command, "decode.haste=0,1").ok()
    assert [config["decode"]["haste"] for config in jobs] == [0, 1]
