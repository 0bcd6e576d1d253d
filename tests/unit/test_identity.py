"""Which runs are the same run, which are seeds of one system, and which are never averaged."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT

from nat_lightning.store.files import file_hash, write_versioned
from nat_lightning.store.identity import Identity, MadeFrom, Source, describe_run, system_settings
from nat_lightning.store.run_folder import RunFolder

RELEASED = ROOT / "tests/released"


def run(name, seed=1, parent=None, distilled=None, fingerprint="corpus", **trainer):
    """Store a finished run whose weights are its name, and return its identity."""
    folder, config = RunFolder(Path(name)), RunFolder(RELEASED / "0.2.0/run").read_config()
    config |= {"seed": seed, "init_from": parent, "run_dir": name}
    config["data"] |= {"distilled": distilled, "dir": f"/{name}/corpus"}
    config["trainer"] |= trainer
    folder.write_config(config)
    folder.model.mkdir()
    (folder.model / "model.safetensors").write_text(name)
    (folder.model / "model.json").write_text("{}")
    made_from = MadeFrom.of(config, fingerprint).stored()
    results = describe_run(config, fingerprint, made_from)
    results["weights_sha256"] = file_hash(folder.model / "model.safetensors")
    write_versioned(folder.results, "results", results)
    return Identity.of(folder.read_results())


def student(name, teacher, seed=1, **search):
    """Its corpus's fingerprint is its teacher's own, as that of real distilled targets is."""
    source = Source.at(teacher)
    record = json.loads((RELEASED / "0.2.0/distilled/distillation.json").read_text())
    del record["version"]
    record["teacher"] |= {"sha256": source.weights, **search}
    record |= {"teacher_system": source.system, "monolingual": None}
    write_versioned(Path(f"{name}-kd/distillation.json"), "distillation", record)
    return run(name, seed, distilled=f"{name}-kd", fingerprint=source.weights)


def systems(*identities):
    """Number the runs' systems in order of appearance."""
    settings = system_settings(identities)
    return [settings.index(each) for each in settings]


@pytest.mark.parametrize("part", ["", "/model"])
def test_a_copied_parent_is_the_same_parent(part):
    run("t1")
    shutil.copytree(f"t1{part}", "t2")
    first, again, second = run("a", 1, "t1"), run("b", 1, "t2"), run("c", 2, "t2")
    assert first.key == again.key != second.key
    assert systems(first, second) == [0, 0]
    assert Source.at("t1").may_be(Source.at("t2"))


def test_another_model_at_the_same_path_is_another_parent():
    run("t")
    before, first = Source.at("t"), run("a", 1, "t")
    shutil.rmtree("t")
    run("other", max_steps=7)
    Path("other").rename("t")
    assert systems(first, run("b", 2, "t")) == [0, 1]
    assert not before.may_be(Source.at("t"))


def test_weights_that_a_runs_results_do_not_describe_are_not_of_its_system():
    run("t")
    first = run("a", 1, "t")
    Path("t/model/model.safetensors").write_text("another model")
    assert systems(first, run("b", 2, "t")) == [0, 1]


@pytest.mark.parametrize("child", [student, lambda name, parent: run(name, parent=parent)])
def test_children_of_a_models_seeds_are_seeds_of_one_system(child):
    run("t1", 1), run("t2", 2), run("short", 1, max_steps=7), run("t3", 3, fingerprint="another")
    children = [child(f"of-{name}", name) for name in ("t1", "t2", "short", "t3")]
    assert systems(*children) == [0, 0, 2, 3]
    assert len({each.key for each in children}) == 4
    assert children[0].system == children[1].system != children[2].system


def test_a_teachers_search_makes_another_system():
    run("t")
    assert systems(student("a", "t"), student("b", "t", 2), student("c", "t", beam=1)) == [0, 0, 2]


def test_how_a_run_is_computed_does_not_change_it():
    plain = run("a")
    assert run("b", devices=4, log_every=1, max_steps=100.0).key == plain.key
    assert run("c", max_steps=101).system != plain.system


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_old_results_are_told_apart_as_they_were(release):
    def old(**changes):
        stored = json.loads((RELEASED / release / "run/results.json").read_text())
        stored["trained_with"] |= changes
        Path("results.json").write_text(json.dumps(stored))
        return Identity.of(RunFolder(Path()).read_results())

    others = old(init_from="t-123456"), old(init_from="t-654321"), old(**{"data.fingerprint": "x"})
    assert systems(old(), old(seed=2), *others) == [0, 0, 2, 3, 4]
    assert system_settings(others)[0]["init_from"] == "t-123456"


def test_a_new_seed_joins_an_old_runs_system():
    stored = json.loads((RELEASED / "0.2.0/run/results.json").read_text())
    stored["trained_with"]["data.distilled"] = None
    Path("results.json").write_text(json.dumps(stored))
    old = Identity.of(RunFolder(Path()).read_results())
    assert systems(old, run("new", 2, fingerprint="58a230196c7b")) == [0, 0]
