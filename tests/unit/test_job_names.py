"""The folder names of a sweep's jobs."""

from nat_lightning.config.overrides import overrides_in
from nat_lightning.launch.sweeps import job_name, sweep_name


def test_names_are_stable_and_stay_inside_the_sweep():
    def name(*arguments):
        return sweep_name(overrides_in(arguments))

    assert name("seed=1,2", "data=toy") == name("data=toy", "seed=1,2,3", "trainer.max_steps=9")
    assert name("seed=1,2", "data=toy") != name("seed=1,2", "data=text")
    assert job_name({"model.glance_ratio": "0.3", "seed": "2"}) == "glance_ratio-0.3_seed-2"
    escapes = {job_name({"data.dir": path}) for path in ("../../a", "../a", "/a")}
    assert len(escapes) == 3
    assert not any("/" in each for each in escapes)
