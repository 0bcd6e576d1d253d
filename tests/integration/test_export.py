"""nat-export, and exports as models."""

import json
import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import ROOT, default_search, nat, network, results, sentences, train, write
from sacrebleu import corpus_bleu
from support.searches import assert_searches_agree, both_searches, onnx_network
from support.toy_grammar import GERMAN

from nat_lightning import Translator, UserError
from nat_lightning.convert.onnx_int8 import input_ranges
from nat_lightning.convert.to_onnx import cut_at, traced_graphs
from nat_lightning.data.batch import pad_sentences
from nat_lightning.data.held_out import HeldOutSet
from nat_lightning.data.shortlist import Shortlist
from nat_lightning.inference.array_searches import ARRAY_SEARCHES
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.sessions import ONE_PASS_FILE, Sessions
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.vocabulary import content_ids, padded_rows

MANUAL = ROOT / "docs/deploying.md"


@pytest.mark.parametrize(
    ("family", "feedback", "fast", "depth"),
    [
        ("parallel", "held", True, 2),
        ("parallel", "predictions", False, 2),
        ("corrects", "none", True, 1),
        ("ctc", "held", True, 2),
        ("dag", "none", True, 1),
        ("disco", "none", False, 1),
    ],
)
def test_a_float_export_decodes_as_pytorch_does(family, feedback, fast, depth, tmp_path):
    family, corrects = family.replace("corrects", "parallel"), family == "corrects"
    eager = network(family, feedback, fast, encoder_layers=1, corrects=corrects)
    cut = cut_at(eager, depth)
    # One export has a shortlist, in which every source piece lists all the rest of the vocabulary.
    ids = np.arange(cut.architecture.vocab_size, dtype=np.int32)
    listed = Shortlist(ids[:-8], np.tile(ids[-8:], (len(ids), 1)))
    files = traced_graphs(cut, None, listed if feedback == "predictions" else None)
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    sessions = Sessions(tmp_path, [path.name for path in tmp_path.iterdir()])
    exported = onnx_network(cut.architecture, sessions)
    one_pass, in_parts = {
        "ctc": ([{}, {"blank_penalty": -3}], {"iterations": 4}),
        "dag": ([{"path": "greedy"}, {"remove_repeats": True}], {"path": "viterbi"}),
    }.get(family, ([{}, {"remove_repeats": True}], {"iterations": 4, "length_beam": 3}))
    for given in [*one_pass, in_parts]:
        assert {name for name, _ in sessions.opened} <= {ONE_PASS_FILE}
        for lengths in ([6, 1, 9, 3], [1]):
            assert_searches_agree(exported, eager, sentences(lengths), Decoding(**given))
        # Among hundreds of random tokens, some are near ties.
        ours, theirs = both_searches(exported, eager, sentences([400]), Decoding(**given))
        assert ours[1] == pytest.approx(theirs[1], abs=1e-3, rel=1e-3)
        assert SequenceMatcher(None, ours[0][0], theirs[0][0], autojunk=False).ratio() >= 0.98
    for session, _ in sessions.opened.values():
        for each in (*session.get_inputs(), *session.get_outputs()):
            assert f"`{each.name.replace('_2', '_1')}`" in MANUAL.read_text()


def test_int8_costs_little_bleu_and_is_scored_on_its_runs_test_set(
    exported, trained, tmp_path, blank_figures
):
    grid = "decode.iterations=[1,4]", "decode.length_beam=[1,3]", "decode.layers=3", "ter=false"
    for name, model in (("int8", exported), ("float", trained())):
        nat("evaluate", f"run={model}", f"run_dir=scored/{name}", *grid).ok()
    int8, full = (results(tmp_path / "scored" / name) for name in ("int8", "float"))
    assert (int8["precision"], int8["exported"], full["exported"]) == ("int8", True, False)
    for ours, theirs in zip(int8["results"], full["results"], strict=True):
        assert ours["bleu"] == pytest.approx(theirs["bleu"], abs=1.5)
    nat("report", "scored", "--out", "report").ok()
    assert "layerglat [ONNX int8, 3 layers]" in (tmp_path / "report/tables/bleu.csv").read_text()


@pytest.mark.parametrize(("family", "feedback"), [("parallel", "held"), ("dag", "held")])
def test_in_int8_a_translation_does_not_depend_on_its_batch(family, feedback, exported, tmp_path):
    if family == "parallel":  # with a shortlist
        net = Translator.load(exported)._engine.model.network
        searches = [Decoding(), Decoding(iterations=3, length_beam=2)]
    else:
        eager = cut_at(network(family, feedback, encoder_layers=1), 3)
        run = partial(default_search(family), eager, pad_sentences(sentences([9, 4])), Decoding())
        for name, content in (files := traced_graphs(eager, input_ranges(eager, [run]))).items():
            (tmp_path / name).write_bytes(content)
        net = onnx_network(eager.architecture, Sessions(tmp_path, files))
        searches = [Decoding(), Decoding(path="viterbi")]
    search, draw = ARRAY_SEARCHES[default_search(family).name], random.Random(0)
    for seed, decoding in product(range(5), searches):
        sources = sentences([draw.randint(1, 40) for _ in range(draw.randint(2, 40))], seed)
        together = search(replace(net, threads=1 + seed % 2), padded_rows(sources), decoding)
        for source, tokens, scores in zip(sources, *together[:2], strict=True):
            alone = search(net, padded_rows([source]), decoding)
            assert content_ids(alone.tokens[0][0]) == content_ids(tokens[0])
            # One value that is rounded to another integer would move a score by more.
            assert alone.scores[0] == pytest.approx(scores, abs=1e-5)


def test_int8_takes_the_shortcuts_that_cost_little_and_names_the_others(trained, exported):
    assert Translator.load(exported)._engine.model.runtime == "ONNX int8, shortlist"
    run = shutil.copytree(trained(), Path("run"))
    model = Model.load(run)
    model.shortlist = Shortlist(model.shortlist.common[:9], 0 * model.shortlist.by_source)
    model.save(run / "model")
    # With its first layer's translations as references, that layer is the best exit.
    valid = HeldOutSet.load(run / "held_out/valid.json")
    targets = Translator.load(run).translate(valid.sources[:40], layers=1)
    HeldOutSet(valid.sources[:40], targets).save(run / "held_out/valid.json")
    outcome = nat("export", run, "fast", "--int8").ok()
    assert "The shortlist is left out, since it costs" in outcome.err
    fast = Translator.load("fast")
    assert (fast._engine.model.runtime, fast._engine.model.depth) == ("ONNX int8", 1)
    bleu = corpus_bleu(fast.translate(valid.sources[:40]), [targets]).score
    assert re.search(rf"\nmodel +PyTorch +3 .*\nexport +ONNX int8 +1 +{bleu:.2f} ", outcome.out)


def test_batches_side_by_side_give_what_they_give_in_turn(exported, monkeypatch):
    outputs = []
    for threads in (1, 2):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        translator = Translator.load(exported, batch_tokens=100)
        outputs.append(translator.translate(GERMAN, iterations=2))
        translator.translate(GERMAN[:1], iterations=2)
        opened = translator._engine.model.network.sessions.opened
        assert {count for _, count in opened} == {1, threads}
    assert outputs[0] == outputs[1]


WITHOUT_TORCH = """
import io, sys
from importlib.metadata import entry_points
from pathlib import Path

sys.modules.update(dict.fromkeys(["torch", "onnx", "hydra", "rich", "yaml", "filelock"]))
for line in Path("commands.txt").read_text().splitlines():
    sys.argv, sys.stdin = line.split(), open("input.txt")
    try:
        entry_points(group="console_scripts")[sys.argv[0]].load()()
    except SystemExit as stop:
        print(stop.code, flush=True)
"""


def test_exports_stand_alone_and_need_no_torch(exported, trained, tmp_path):
    moved = shutil.copytree(exported, tmp_path / "moved")
    flags = "", "--json --iterations 3 --length-beam 2", "--threshold 0.9", "--document"
    released = [str(ROOT / "tests/released/0.1.0" / name) for name in ("export", "int8")]
    commands = [*(f"moved {each}" for each in flags), *released]
    refused = f"translate {trained()}", "train", "export moved again", "evaluate run=moved"
    everything = [*(f"translate {each}" for each in commands), *refused]
    write(tmp_path / "commands.txt", [f"nat-{each}" for each in everything])
    text = write(tmp_path / "input.txt", [GERMAN[0], "", GERMAN[1]]).read_text()
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    expected = "".join(nat("translate", *each.split(), stdin=text).ok().out for each in commands)
    assert done.stdout.startswith(expected)
    messages = done.stdout.removeprefix(expected).splitlines()
    assert ["needs the full install" in each for each in messages] == [True] * len(refused)
    assert not any(b"site-packages" in path.read_bytes() for path in moved.iterdir())
    nat("evaluate", f"run={moved}").refused("source=FILE")


def test_the_manuals_client_gives_our_translations(exported):
    (program,) = re.findall(r"```python\n(import json.*?)```", MANUAL.read_text(), re.DOTALL)
    scope, translator = {}, Translator.load(exported)
    exec(program, scope)
    for line in GERMAN[:3]:
        assert [scope["translate"](exported, line)] == translator.translate(
            [line], remove_repeats=True
        )


def test_a_loaded_export_outlives_its_folder(exported, tmp_path):
    translator = Translator.load(shutil.copytree(exported, tmp_path / "export"))
    shutil.rmtree(tmp_path / "export")
    expected = Translator.load(exported).translate(GERMAN[:3], iterations=2)
    assert translator.translate(GERMAN[:3], iterations=2) == expected


def test_a_reranker_sorts_an_exports_candidates(exported, trained):
    plain, reranked = (
        Translator.load(exported, reranker=teacher).translate_scored(GERMAN[:5], length_beam=3)
        for teacher in (None, trained("at"))
    )
    for before, after in zip(plain, reranked, strict=True):
        assert sorted(c.text for c in after.candidates) == sorted(c.text for c in before.candidates)
        assert before.score != after.score == max(c.score for c in after.candidates)


def test_the_layers_above_the_exit_are_gone(exported, trained, tmp_path):
    # The toy vocabulary is so small that a shortlist holds all of it.
    text = write(tmp_path / "text.txt", GERMAN)
    nat("export", trained(), "cut", "--layers", 1, "--shortlist", text, text).ok()
    translations = Translator.load("cut").translate(GERMAN, iterations=2)
    assert translations == Translator.load(trained()).translate(GERMAN, iterations=2, layers=1)
    for folder, layers in ((tmp_path / "cut", 1), (exported, 3)):
        nodes = onnx.load(folder / "decoder.onnx", load_external_data=False).graph.node
        assert sum(node.op_type == "Attention" for node in nodes) == 2 * layers


def test_what_an_export_cannot_do_is_refused(exported, trained, tmp_path):
    nat("translate", exported, "--layers", 2).refused("nat-export --layers 2")
    nat("translate", exported, "--precision", "bf16").refused("is an export")
    nat("export", exported, "again").refused("can only translate")
    train(tmp_path / "tuned", f"init_from={exported}").refused("can only translate")
    nat("export", trained("at"), "out").refused("autoregressive")
    nat("export", trained(), "out", "--layers", 4).refused("3 decoder layers")
    kept = write(tmp_path / "mine/notes.txt", ["keep"])
    nat("export", trained(), kept.parent).refused("not an export")
    copied = shutil.copytree(exported, tmp_path / "copied")
    write(copied / "tokenizer.json", ["mine"])
    nat("export", trained(), copied).refused("tokenizer.json")
    assert kept.exists()
    assert not (tmp_path / "out").exists()


def test_a_damaged_or_newer_export_is_refused(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "export")
    (folder / "decoder.onnx").write_bytes(b"\x08")
    with pytest.raises(UserError, match="truncated"):
        Translator.load(folder)
    description = json.loads((folder / "export.json").read_text())
    write(folder / "export.json", [json.dumps({**description, "version": 99})])
    with pytest.raises(UserError, match="upgrade"):
        Translator.load(folder)
