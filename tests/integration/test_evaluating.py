"""Merged repeats, oracle lengths, sweeps, and a plug-in's search that samples."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import ROOT, config, nat, network, results, sentences, train
from support.reports import table
from torch.testing import assert_close

from integration.test_callbacks import wandb_summary
from nat_lightning import Translator, UserError
from nat_lightning.data.batch import masked_targets, pad_sentences
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.evaluation.grid import expand_grid
from nat_lightning.extend import (
    FIRST_CONTENT_ID,
    LENGTH_BEAM_SETTINGS,
    MASK,
    Decoding,
    Filled,
    ParallelDecoder,
    register_search,
    search_lengths,
)
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.graphs import compiled
from nat_lightning.inference.loading import open_engine
from nat_lightning.store.run_folder import RunFolder, read_metrics
from nat_lightning.training.initialisation import describe_model

RELEASED = ROOT / "tests/released/0.2.0"
RUN = RELEASED / "run"
TEST = HeldOutSet.load(RunFolder(RUN).held_out("test"))


def evaluated(run, *overrides, out="out"):
    nat("evaluate", f"run={run}", f"run_dir={out}", "ter=false", *overrides).ok()
    return results(Path(out))["results"]


def with_search(name, folder):
    model = Model.load(RUN)
    replace(model, card=replace(model.card, decoding=Decoding(search=name))).save(folder)
    return folder


@pytest.fixture
def sampling(isolated_plugins):
    @register_search("sample", decoder=ParallelDecoder, reads=LENGTH_BEAM_SETTINGS)
    def sample(net, source, decoding):
        def fill(memory, masks):
            content = net.log_probs(memory, masks, decoding.layers)[..., FIRST_CONTENT_ID:]
            drawn = torch.distributions.Categorical(logits=content).sample()
            scores = content.gather(2, drawn[..., None])[..., 0] * (masks == MASK)
            return Filled(torch.where(masks == MASK, drawn + FIRST_CONTENT_ID, masks), scores, 1)

        return search_lengths(net, source, decoding, fill)


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("conf/model/*.yaml")))
def test_a_new_model_merges_repeats_unless_it_has_none_to_merge(name):
    architecture, card = describe_model(config(f"model={name}"), 64)
    assert card.decoding.remove_repeats == (architecture.family in ("parallel", "disco", "dag"))


def test_a_stored_model_and_a_model_that_declines_keep_their_repeats():
    assert not Model.load(RUN).card.decoding.remove_repeats
    assert RunFolder(RUN).read_config()["model"]["decoding"]["remove_repeats"] is False
    _, card = describe_model(config("+model.decoding.remove_repeats=false"), 64)
    assert not card.decoding.remove_repeats


@pytest.mark.parametrize("sweep", ["table1", "table2", "figure2", "figure3", "figure4"])
def test_the_papers_sweeps_score_both_ways(sweep):
    asked = {"remove_repeats": config(f"sweep={sweep}")["decode"]["remove_repeats"]}
    model = Model.load(RUN)
    new = replace(model, card=describe_model(config(), 64)[1])
    assert [each.remove_repeats for each in expand_grid(new, asked)] == [True, False]
    assert len(expand_grid(Model.load(RELEASED / "models/at"), asked)) == 1


@pytest.mark.parametrize("own", ["iterations=3", "search=last"])
def test_the_curves_are_the_scores_of_the_models_own_decoding(own, trained, isolated_plugins):
    @register_search("last", decoder=ParallelDecoder, reads=LENGTH_BEAM_SETTINGS)
    def without_the_first_word(net, source, decoding):
        def fill(memory, masks):
            best, scores = net.predict(memory, masks, masks == MASK, decoding.layers)
            tokens = torch.where(masks == MASK, best, masks)
            tokens[:, 1] = tokens[:, 2]
            return Filled(tokens, scores * (masks == MASK), 1)

        return search_lengths(net, source, decoding, fill)

    frozen = f"init_from={trained()}", "optim.lr=0", "optim.muon_lr=0", "trainer.max_steps=1"
    logged = "callbacks=default", "trainer.precision=fp32", "decode.iterations=null"
    train("run", *frozen, *logged, f"model.decoding.{own}").ok()
    curves = read_metrics(Path("run/metrics.csv"))[1]
    rows = evaluated("run", "split=valid", "decode.layers=all")
    assert all(row["remove_repeats"] for row in rows) and len({row["bleu"] for row in rows}) > 1
    for row in rows:
        assert curves[f"val/bleu_layer_{row['layers']}"] == pytest.approx(row["bleu"], abs=1e-3)
    assert curves["val/bleu"] == pytest.approx(rows[-1]["bleu"], abs=1e-3)


@pytest.mark.parametrize("folder", ["run", "export", "models/disco"])
def test_an_oracle_gives_each_translation_its_references_length(folder):
    engine = replace(open_engine(RELEASED / folder, "cpu", "fp32", 40), target_form="segmented")
    references = [" ".join(line.split()[: 1 + i % 5]) for i, line in enumerate(TEST.targets)]
    wanted = [*map(len, engine.model.tokenizer.encode(references, "target"))]

    def lengths(**told):
        found = engine.translate(TEST.sources, Decoding(), **told)
        return [len(each.text.split()) for each in found]

    assert lengths(references=references) == wanted != lengths()
    own = [
        each.text for each in replace(engine, target_form="raw").translate(TEST.sources, Decoding())
    ]
    mixed = [*own[:6], *TEST.targets[6:]]
    true = map(len, engine.model.tokenizer.encode(mixed, "target"))
    right = sum(a == b for a, b in zip(lengths(), true, strict=True))
    assert 0 < engine.length_accuracy([*TEST.sources, ""], [*mixed, "Blank."]) == right / 10 < 1


def test_oracle_rows_are_marked_in_the_results_the_files_and_wandb(tmp_path):
    grid = "decode.oracle_length=[true,false]", "decode.length_beam=[1,3]", "logger=wandb"
    rows = evaluated(RUN, *grid)
    marks = [(x["length_beam"], x["oracle_length"], "oracle" in x["hypotheses"]) for x in rows]
    assert marks == [(1, False, False), (3, False, False), (1, True, True)]
    summary = wandb_summary(tmp_path / "out")
    assert summary["test/bleu"] == rows[0]["bleu"] != rows[2]["bleu"]
    assert summary["test/bleu/T1.m1.L2.oracle_length"] == rows[2]["bleu"]
    assert summary["test/length_accuracy"] == rows[0]["length_accuracy"]
    other = f"run={RELEASED / 'models/dat'}", f"held_out={RUN}", "decode.oracle_length=true"
    nat("evaluate", *other).refused("predicts no length")


def test_an_evaluation_leaves_nothing_behind_for_the_next_in_its_process(tmp_path):
    evaluated(RELEASED / "models/disco", f"held_out={RUN}", out="first")
    evaluated(RUN)
    assert "held_out_of" in results(tmp_path / "first")
    assert "held_out_of" not in results(tmp_path / "out")


def test_each_job_of_a_sweep_takes_the_settings_that_it_can(tmp_path, blank_figures):
    sweep = tmp_path / "sweep"
    for job, model in {"model-a": "run/model", "teacher": "models/at"}.items():
        shutil.copytree(RELEASED / model, sweep / job / "model")
    for folder in (".swept", "model-b/checkpoints", "distilled"):
        (sweep / folder).mkdir(parents=True)
    command = "evaluate", "run=sweep", f"held_out={RUN}", "ter=false", "run_dir=out"
    nat(*command, "decode.blank_penalty=1").refused("No model", "blank_penalty")
    nat(*command, "decode.layers=9").refused("model-a", "decoder layers")
    nat(*command, "run_dir=sweep").refused("another run_dir")
    assert not (tmp_path / "out").exists()
    done = nat(*command, "decode.iterations=[1,4]", "decode.beam=2", "decode.oracle_length=true")
    assert "model-b has no model yet" in done.ok().err
    found = {
        path.parent.name: [
            (row["iterations"], row["beam"], row["oracle_length"])
            for row in json.loads(path.read_text())["results"]
        ]
        for path in tmp_path.glob("out/*/results.json")
    }
    assert found == {"model-a": [(1, None, True), (4, None, True)], "teacher": [(None, 2, False)]}
    nat("report", "out", "--out", "report").ok()


def test_an_evaluated_sweep_is_reported_with_its_training_and_no_oracle(trained, blank_figures):
    for job, model in {"a": "nat", "b": "cmlm", "teacher": "at"}.items():
        shutil.copytree(trained(model), f"sweep/{job}")
    Path("sweep/.swept").mkdir()
    grid = "decode.oracle_length=[false,true]", "decode.iterations=1", "decode.beam=1"
    nat("evaluate", "run=sweep", "ter=false", "run_dir=out", *grid).ok()
    rows = {row["System"]: row for row in table("out/report/tables/systems_*.csv")}
    assert rows.keys() == {"nat", "cmlm", "at (teacher)"} and rows["nat"]["Verdict"] == "baseline"
    plain, oracle = results(Path("out/b"))["results"]
    assert rows["cmlm"]["BLEU"] == f"{plain['bleu']:.2f}" != f"{oracle['bleu']:.2f}"
    assert rows["cmlm"]["Time seconds"] == f"{results(trained('cmlm'))['training']['seconds']:.1f}"


@pytest.mark.parametrize("family", ["parallel", "disco", "ctc", "dag"])
def test_distributions_agree_with_the_best_tokens(family, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    net, masks = network(family), masked_targets(torch.tensor([6, 9]))
    source = pad_sentences(sentences([4, 7]))
    with torch.inference_mode():
        memory = net.encode(source)
        own = {"ctc": "predict_frames", "dag": "predict_graph"}.get(family, "predict")
        best, scores, *_ = getattr(net, own)(memory, masks, *[masks == MASK] * (own == "predict"))
        for each in (net, compiled(net)):
            found = each.log_probs(each.encode(source), masks)[masks == MASK]
            assert_close(found.exp().sum(-1), torch.ones(len(found)))
            top = found[:, FIRST_CONTENT_ID:].max(-1)
            assert torch.equal(top.indices + FIRST_CONTENT_ID, best[masks == MASK])
            assert_close(top.values, scores[masks == MASK], atol=1e-4, rtol=1e-4)


def test_a_search_that_samples_repeats_its_scores_and_runs_on_an_export(sampling, tmp_path):
    def sampled(model, *overrides):
        row = evaluated(model, f"held_out={RUN}", *overrides)[-1]
        return (tmp_path / "out" / row["hypotheses"]).read_text()

    model = with_search("sample", tmp_path / "model")
    first = sampled(model)
    assert first == sampled(model, "decode.length_beam=[2,1]") != sampled(model, "seed=2")
    nat("export", model, "export").ok()
    assert sampled("export") == first
    with pytest.raises(UserError, match="Export the model again"):
        Translator.load(RELEASED / "export").translate(TEST.sources, search="sample")


def test_an_export_that_cannot_translate_is_not_written(isolated_plugins, tmp_path, monkeypatch):
    @register_search("peeking", decoder=ParallelDecoder)
    def peeking(net, source, decoding):
        return net.decode(net.encode(source), source)

    traced = [*RELEASED.glob("export/*.onnx"), RELEASED / "export/weights.bin"]
    files = {path.name: path.read_bytes() for path in traced}
    monkeypatch.setattr("nat_lightning.convert.to_onnx.traced_graphs", lambda *_: files)
    nat("export", RUN, "out").ok()
    before = (tmp_path / "out/export.json").read_bytes()
    nat("export", with_search("peeking", tmp_path / "m"), "out").refused("network.decode")
    assert (tmp_path / "out/export.json").read_bytes() == before
