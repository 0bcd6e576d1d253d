"""nat-benchmark, and the teacher in CTranslate2."""

import json

import pytest
import torch
from helpers import ROOT, config, default_search, nat, results, train, write
from support.toy_grammar import GERMAN

from nat_lightning.benchmark.run import NamedModel, systems_of, untrained_model
from nat_lightning.benchmark.timing import Hardware
from nat_lightning.convert.to_ctranslate2 import add_vocabulary_map, convert, is_expressible
from nat_lightning.data.batch import is_content, pad_sentences
from nat_lightning.data.shortlist import Shortlist
from nat_lightning.inference.backends.ctranslate2 import ConvertedTeacher
from nat_lightning.inference.backends.pytorch import Model
from nat_lightning.inference.engine import Engine
from nat_lightning.report.figures import frontier_chart
from nat_lightning.report.tables import speed_table
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.vocabulary import UNK
from nat_lightning.training.initialisation import describe_model

SHORT = ("protocol.latency_sentences=4", "protocol.repeats=2", "protocol.threads=[1]")


@pytest.mark.parametrize("pre_norm", [True, False])
def test_the_converted_teacher_gives_our_teachers_output(
    pre_norm, tmp_path, int8_weights_in_floats
):
    shape = "model=at", "model.network.rotary=false", f"model.network.pre_norm={pre_norm}"
    length = "trainer.max_steps=80", "trainer.validate_every=80", "optim.lr=0.004"
    train(tmp_path / "run", *shape, *length, "data.tokens_per_update=200", "decode.beam=1").ok()
    engine = Engine(Model.load(tmp_path / "run"))
    assert is_expressible(engine.model.network)
    parts = engine.model.network.architecture, engine.model.tokenizer, engine.model.card
    for beam, int8, least in ((1, True, 0.7), (1, False, 0.98), (5, False, 0.9)):
        convert(engine.model.network, tmp_path, int8)
        converted = Engine(ConvertedTeacher(tmp_path, *parts))
        ours = [each.text for each in engine.translate(GERMAN, Decoding(beam=beam))]
        theirs = [each.text for each in converted.translate(GERMAN, Decoding(beam=beam))]
        assert len(set(ours)) > 20
        assert sum(a == b for a, b in zip(ours, theirs, strict=True)) >= least * len(GERMAN)
    few = engine.model.shortlist.common[:12]
    add_vocabulary_map(Shortlist(few, 0 * engine.model.shortlist.by_source), tmp_path)
    found = ConvertedTeacher(tmp_path, *parts).generate(engine.encode(GERMAN), Decoding())
    assert {token for (row,) in found.tokens for token in row} <= {*few, UNK}  # always listed


@pytest.mark.parametrize("recipe", ["fast", "paper"])
@pytest.mark.parametrize(
    ("name", "beam"), [("layerglat", 1), ("cmlmc", 1), ("disco", 1), ("at", 1), ("at", 5)]
)
def test_untrained_models_write_as_much_as_they_read(name, beam, recipe, trained):
    tokenizer = Model.load(trained()).tokenizer
    architecture, card = describe_model(config(f"model={name}", f"recipe={recipe}"), 64)
    network = untrained_model(architecture, tokenizer, card).network
    network.keep_source_length()
    source = pad_sentences(tokenizer.encode(GERMAN[:20]))
    with torch.inference_mode():
        found = default_search(architecture.family)(network, source, Decoding(beam=beam))
    assert torch.equal(is_content(found.tokens[:, 0]).sum(1), is_content(source).sum(1))


@pytest.mark.parametrize(
    ("folder", "grid", "expected"),
    [
        ("models/at", {"iterations": 4}, [("beam", 2), ("beam", 3)]),
        ("run", {"path": "beam", "layers": None}, [("mask_predict", 1)]),
        ("models/dat", {}, [("dag", 1)]),
        (
            "models/dat",
            {"path": ["greedy", "beam"]},
            [("dag", 1), ("dag_beam", 2), ("dag_beam", 3)],
        ),
        ("models/dat", {"search": ["beam", "dag_beam"]}, [("dag_beam", 2), ("dag_beam", 3)]),
    ],
)
def test_a_model_is_timed_with_the_beams_only_if_its_search_has_one(folder, grid, expected):
    path = ROOT / "tests/released/0.1.0" / folder
    named = NamedModel(folder, path, Model.load(path), is_trained=True)
    (system,) = systems_of(
        named, ["pytorch"], grid | {"beam": [2, 3]}, Hardware("cpu", "fp32", False), path
    )
    assert [
        (system.model.declared_search(each).name, each.beam) for each in system.decodings
    ] == expected


def test_a_benchmark_times_and_scores_and_the_report_draws_it(exported, trained, tmp_path):
    grid = "decode.iterations=[1,2]", "decode.beam=1", "protocol.batch_tokens=[256,1024]"
    printed = nat("benchmark", f"run=[{exported},{trained('at')}]", "run_dir=out", *grid, *SHORT)
    assert "stand-in" in printed.ok().out
    document = json.loads((tmp_path / "out/benchmark.json").read_text())
    rows = document["results"]
    assert [(r["runtime"], r["weights"], r["iterations"], r["beam"]) for r in rows] == [
        ("ONNX int8, shortlist", "trained", 1, None),
        ("ONNX int8, shortlist", "trained", 2, None),
        ("PyTorch", "trained", None, 1),
        ("CTranslate2 int8", "stand-in", None, 1),
        ("CTranslate2 int8, shortlist", "stand-in", None, 1),
    ]
    nat("evaluate", f"run={trained('at')}", "run_dir=scored", "decode.beam=1", "ter=false").ok()
    assert rows[2]["bleu"] == pytest.approx(
        results(tmp_path / "scored")["results"][0]["bleu"], abs=1
    )
    assert rows[3]["bleu"] is None
    low, high = rows[2]["bleu_interval"]
    assert low <= rows[2]["bleu"] <= high and rows[3]["bleu_interval"] is None
    assert {row["device"] for row in rows} == {"cpu"}
    (stand_in,) = frontier_chart(document).panels[0].lines["at, CTranslate2 int8 (stand-in)"]
    assert stand_in.y == rows[2]["bleu"]
    for row in rows:
        assert 0 < row["latency"]["median_ms"] <= row["latency"]["p95_ms"]
        assert len(row["throughput"]["by_repeat"]) == 2
        assert row["throughput"]["batch_tokens"] in (256, 1024)
    assert {"onnxruntime", "ctranslate2"} <= document["software"].keys()
    for fastest, baseline in ((3, "CTranslate2 int8"), (2, "PyTorch")):
        rows[fastest]["latency"]["median_ms"] = 10.0 ** (fastest - 7)
        assert f"over at in {baseline} " in speed_table(document).note
    nat("report", "out", "--out", "report").ok()
    assert (tmp_path / "report/figures/speed_frontier_out.pdf").exists()
    assert len((tmp_path / "report/tables/speed_out.csv").read_text().splitlines()) == 6


def test_an_untrained_shape_is_timed_on_a_file_and_not_scored(tmp_path):
    source = write(tmp_path / "in.de", [GERMAN[0], "", "Hund " * 200, GERMAN[1]])
    shape = "untrained=at:3-1", "data=toy", "runtime=pytorch", f"source={source}"
    nat("benchmark", *shape, "run_dir=out", *SHORT).ok()
    document = json.loads((tmp_path / "out/benchmark.json").read_text())
    (row,) = document["results"]
    assert (row["weights"], row["layers"], row["bleu"]) == ("untrained", 1, None)
    assert document["protocol"]["sentences"] == 2


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ([], "run=DIR"),
        (["run=nowhere"], "does not exist"),
        (["untrained=layerglat"], "data=multi30k"),
        (["untrained=layerglt", "data=toy"], "cmlm, cmlmc"),
        (["untrained=at:12", "data=toy"], "at:12-1"),
        (["untrained=at", "runtime=int4"], "int8"),
        (["untrained=at", "protocol.repeats=0"], "protocol.repeats"),
        (["untrained=nat", "data=toy", "decode.layers=9"], "decoder layers"),
    ],
)
def test_mistakes_are_refused(overrides, cause):
    nat("benchmark", *overrides).refused(cause)
