"""nat-analyze, as a user runs it."""

import json
import re
import shutil
from itertools import cycle

import pytest
import torch
import yaml
from helpers import dumped_page, nat, results, snapshot, train, write
from support.toy_grammar import GERMAN
from support.treebanks import TREES, row

from nat_lightning import Translator
from nat_lightning.data.toy import GRAMMAR
from nat_lightning.report.head_figures import stored_attention

LIGHT = "logger=csv", "decoder_sentences=2", "importance.sentences=8", "show=[]"
MARKUP = "<img src=x>"


@pytest.fixture
def treebank(tmp_path):
    """Each word's head is the next one."""
    lines = []
    for words in (text.split() for text in GERMAN[:30]):
        lines += [row(k, word, k + 1, "amod") for k, word in enumerate(words[:-1], 1)]
        lines += [row(len(words), words[-1], 0, "root"), ""]
    return write(tmp_path / "toy.conllu", [*lines, *TREES])


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("nat_lightning.report.page.write_report", lambda *_: None)


def analyze(run, *overrides):
    return nat("analyze", f"run={run}", "run_dir=out", *LIGHT, *overrides)


def test_an_analysis_writes_results_figures_a_page_and_wandb(trained, treebank, tmp_path):
    own = {"words": ["Der", MARKUP, "bellt"], "relation": MARKUP, "from": 2, "to": 1}
    inputs = f"treebank={treebank}", f"examples={write(tmp_path / 'own.jsonl', [json.dumps(own)])}"
    shown = f"show='Der Hund {MARKUP}.'", "decode.iterations=2", "relations=[amod,det,iobj]"
    done = analyze(trained(), *inputs, *shown, "logger=wandb", "pattern_share=0.01").ok()
    assert "no example of iobj" in done.err
    assert "W&B failed" not in done.err
    found, out = results(tmp_path / "out"), tmp_path / "out"
    assert (found["format"], found["version"], found["sentences"]) == (
        "nat-lightning/analysis",
        2,
        33,
    )
    assert [(h["layer"], h["head"]) for h in found["heads"]] == [
        (layer, head) for layer in (1, 2) for head in (1, 2, 3, 4)
    ]
    assert found["baseline"]["amod"] == found["baseline"][MARKUP] == 1
    for head in found["heads"]:
        assert head["accuracy"].keys() == found["baseline"].keys()
        assert (
            head["interval"]["amod"][0] <= head["accuracy"]["amod"] <= head["interval"]["amod"][1]
        )
        assert head["importance"] > 0
        assert "amod" not in head["syntactic"]
    assert {(h["attention"], h["pass"]) for h in found["decoder_heads"]} == {
        (kind, number) for kind in ("decoder", "cross") for number in (1, 2)
    }
    assert found["pattern_share"] == 0.01
    assert "other" not in {head["pattern"] for head in found["heads"] + found["decoder_heads"]}
    assert list(out.glob("wandb/offline-run-*/files/media/images/figures/head_shares_*"))
    assert list(out.glob("figures/attention_*-cross-sentence-1.png"))
    assert list(out.glob("wandb/offline-run-*/files/media/images/figures/head_maps_*"))

    (sentence,) = json.loads((out / "attention.json").read_text())["sentences"]
    choose = """<script>onload = () => {
        document.querySelectorAll("#head-grid button")[6].click();
    }</script>"""
    page = dumped_page((out / "index.html").read_text() + choose, tmp_path)
    assert "Layer 2, head 3" in page
    assert MARKUP not in page
    drawn = [float(each) for each in re.findall(r'title="[^"]*: ([\d.]+)"', page)]
    assert drawn == pytest.approx(stored_attention(sentence["maps"][1])[2].flatten(), abs=0.006)


@pytest.mark.parametrize("model", ["at", "disco", "cmlmc", "layerglat_ctc", "dat"])
def test_every_familys_maps_are_distributions_over_words(model, trained, tmp_path, no_figures):
    analyze(trained(model), f"show={GERMAN[:30]}").ok()
    sentences = json.loads((tmp_path / "out/attention.json").read_text())["sentences"]
    beam = {"beam": 1} if model == "at" else {}
    translations = Translator.load(trained(model)).translate(GERMAN[:30], **beam)
    assert [" ".join(each["output"]) for each in sentences] == translations
    sentence = sentences[0]
    assert sentence["source"] == GERMAN[0].split()
    for each in sentence["maps"]:
        assert stored_attention(each).sum(-1) == pytest.approx(1, abs=0.04)
    cross = next(each for each in sentence["maps"] if each["attention"] == "cross")
    assert cross["shape"] == [4, len(sentence["output"]) + 2, len(sentence["source"]) + 2]


def test_an_autoregressive_row_belongs_to_the_word_that_it_writes(trained, tmp_path, no_figures):
    analyze(trained("at"), f"show={GERMAN[:1]}").ok()
    (sentence,) = json.loads((tmp_path / "out/attention.json").read_text())["sentences"]
    own = stored_attention(
        next(each for each in sentence["maps"] if each["attention"] == "decoder")
    )
    # Whatever writes eos has read only the words before it.
    assert (own[:, -1, -1] == 0).all()
    assert (own[:, -1, -2] > 0).any()


def test_a_pruned_model_is_smaller_and_works_with_every_command(trained, tmp_path):
    steps = "pruning.step=0.5", "pruning.share=0.25", "pruning.random_orders=2"
    analyze(trained(), "pruning.method=gradient", *steps, "importance.sentences=64").ok()
    whole, saved, *_ = curve = results(tmp_path / "out")["pruning"]["curve"]
    assert [point["removed"] for point in curve] == [0, 8, 16, 24]
    assert saved["bleu"] > max(saved["random_bleu"])
    assert saved["bleu_interval"][0] < saved["bleu"] < saved["bleu_interval"][1]
    assert saved["parameters"] < whole["parameters"]
    assert list(tmp_path.glob("out/figures/pruning_*.png"))
    nat("evaluate", "run=out/pruned", "run_dir=scored", "ter=false").ok()
    assert results(tmp_path / "scored")["results"][0]["bleu"] == pytest.approx(saved["bleu"])
    nat("export", "out/pruned", "exported", "--layers", 1).ok()
    assert Translator.load("exported").translate(GERMAN) == Translator.load("out/pruned").translate(
        GERMAN, layers=1
    )
    train(tmp_path / "tuned", "init_from=out/pruned", "trainer.max_steps=1").ok()
    nat("analyze", "run=out/pruned", "run_dir=out").refused("Choose another run_dir")
    analyze(trained()).refused("out/pruned", "another analysis")


def test_a_larger_penalty_closes_more_gates_and_only_the_encoder_moves(
    trained, tmp_path, no_figures
):
    tuning = "pruning.updates=20", "pruning.gate_lr=0.5", "pruning.penalties=[0,20]"
    only = "pruning.attention=encoder", "pruning.random_orders=1", "pruning.share=1"
    analyze(trained("nat"), "pruning.method=l0", *tuning, *only).ok()
    whole, free, pressed = results(tmp_path / "out")["pruning"]["curve"]
    assert (free["removed"], pressed["removed"]) == (0, 8)
    assert free["random_bleu"] == [whole["bleu"]]  # both are fine-tuned, without gates
    assert free["bleu"] == pytest.approx(whole["bleu"], abs=5)
    before, after = (
        Translator.load(m)._engine.model.network for m in (trained("nat"), "out/pruned")
    )
    assert before.output_weight.equal(after.output_weight)
    assert not before.encoder.norm.weight.equal(after.encoder.norm.weight)


def test_several_runs_give_the_slides_tables(trained, treebank, tmp_path, blank_figures):
    analyze(f"[{trained('at')},{trained('cmlm')}]", f"treebank={treebank}", "relations=[]").ok()
    assert results(tmp_path / "out")["runs"] == {n: f"{n}/results.json" for n in ("at", "cmlm")}
    for name in ("coreference_heads", "svo_heads", "head_functions"):
        lines = next(tmp_path.glob(f"out/tables/{name}_*.csv")).read_text().splitlines()[1:]
        assert [line.split(",")[1] for line in lines] == ["at 2-3", "cmlm 2-3"]
    assert sum(map(int, lines[0].split(",")[2:6])) == 8
    analyze(trained()).refused("out/at", "another analysis")


def test_a_comparison_overwrites_no_other_run(trained, tmp_path):
    shutil.copytree(trained("at"), tmp_path / "out/cmlm")
    before = snapshot(tmp_path / "out")
    analyze(f"[{trained('at')},{trained('cmlm')}]").refused("out/cmlm", "nat-train")
    assert snapshot(tmp_path / "out") == before


def test_planted_attention_gets_its_accuracy(trained, treebank, tmp_path, no_figures, monkeypatch):
    steps = cycle([1, -1])  # the trained model looks at the next word, and the untrained one back

    def planted(_, sources):
        step = next(steps)
        return [torch.eye(len(s.words.labels) + 2).roll(step, 1).expand(8, -1, -1) for s in sources]

    monkeypatch.setattr("nat_lightning.analysis.probes.encoder_maps", planted)
    analyze(trained(), f"treebank={treebank}", "relations=amod").ok()
    for head in results(tmp_path / "out")["heads"]:
        assert (head["accuracy"]["amod"], head["untrained"]["amod_reversed"]) == (1, 1)
        assert head["untrained"]["amod"] < 0.05


def test_a_sweep_has_a_folder_for_each_job(trained, tmp_path, no_figures):
    nat("analyze", "-m", f"run={trained()}", "seed=1,2", "run_dir=out", *LIGHT).ok()
    assert all(results(tmp_path / f"out/seed-{seed}")["heads"] for seed in (1, 2))


def test_another_language_gets_a_warning(trained, treebank, tmp_path, no_figures):
    own = f"treebank={treebank}", "relations=[amod]"
    assert "warning" not in analyze(trained(), *own).ok().err
    assert "warning" not in analyze(trained(), *own, "language=DE-at").ok().err
    named = shutil.copy(treebank, tmp_path / "en_toy-ud-test.conllu")
    assert "in language en" in analyze(trained(), f"treebank={named}").ok().err
    words = GRAMMAR.sentences["test"][0].english[0].split()
    english = write(tmp_path / "mine.conllu", [row(k, w) for k, w in enumerate(words, 1)])
    assert "may not be in de" in analyze(trained(), f"treebank={english}").ok().err


def test_a_stored_config_runs_no_code_unless_it_is_trusted(trained, tmp_path, no_figures):
    run = shutil.copytree(trained(), tmp_path / "run")
    stored = yaml.safe_load((run / "config.yaml").read_text())
    stored["model"]["objective"]["reveal"] = {"_target_": "os.mkdir", "path": "ran"}
    write(run / "config.yaml", [yaml.safe_dump(stored)])
    assert "not ranked by importance" in analyze(run).ok().err
    analyze(run, "pruning.method=gradient").refused("trust_config=true")
    analyze(run, "trust_config=maybe").refused("trust_config must be true or false")
    assert not (tmp_path / "ran").exists()
    analyze(run, "trust_config=true", "importance.sentences=0").ok()
    assert (tmp_path / "ran").exists()


def test_mistakes_are_refused(trained, exported, tmp_path):
    analyze(trained(), "treebank=nowhere").refused("nowhere")
    analyze(trained(), f"treebank={write(tmp_path / 'none.conllu', [])}").refused("no sentence")
    analyze(trained(), f"treebank={write(tmp_path / 'text', GERMAN)}").refused("text, line 1")
    analyze(trained(), "pruning.method=michel").refused("gradient, l0")
    analyze(trained(), "decode.iterations=[1,2]").refused("iterations")
    analyze(exported).refused("export")
    analyze(shutil.copytree(trained() / "model", tmp_path / "alone")).refused("treebank=FILE")
    analyze(trained(), f"run_dir={trained('nat')}").refused("nat-train")
