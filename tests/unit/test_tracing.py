"""Traces of a translation, for every family."""

import json
import re
import runpy
import sys
import warnings
from xml.etree import ElementTree

import pytest
from helpers import ROOT, nat
from rich.cells import cell_len
from rich.text import Text

from nat_lightning import Translator, UserError
from nat_lightning.inference.loading import open_engine
from nat_lightning.inference.tracing import Trace
from nat_lightning.layers.network import Network

STORED = ROOT / "tests/released/0.1.0"
LINE = "Im Garten gibt die Frau dem Kind einen Apfel."


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("run", {"iterations": 4}),
        ("run", {"threshold": 0.3}),
        ("run", {"layers": 1}),
        ("run", {"iterations": 3, "length_beam": 5}),
        ("run", {"threshold": 0.3, "length_beam": 4, "length_candidates": "top"}),
        ("run", {"length_beam": 4, "remove_repeats": True}),
        ("models/disco", {"iterations": 3, "length_beam": 5}),
        *((f"models/{name}", {}) for name in ("at", "cmlmc", "dat", "disco", "layerglat_ctc")),
    ],
)
def test_a_trace_ends_in_the_translation_after_as_many_passes(model, settings):
    translator = Translator.load(STORED / model)
    trace, (result,) = (
        translator.trace(LINE, **settings),
        translator.translate_scored([LINE], **settings),
    )
    assert trace[-1]["text"] == result.text
    assert trace[-1]["pass"] == (1 if model == "models/at" else result.passes)
    for stage in trace:
        assert len(stage["tokens"]) == len(stage["probabilities"]) == len(stage["masked"]) > 0
        assert all(0 <= each <= 1 for each in stage["probabilities"])


def test_the_command_shows_each_layer_of_each_pass_with_fewer_masks():
    flags = STORED / "run", "--iterations", 3, "--trace"
    found, blank = map(
        json.loads, nat("translate", *flags, "--json", stdin=f"{LINE}\n\n").ok().out.splitlines()
    )
    assert [(s["pass"], s["layer"]) for s in found["trace"]] == [
        (p, k) for p in (1, 2, 3) for k in (1, 2)
    ]
    length = len(found["trace"][0]["tokens"])
    assert [sum(s["masked"]) for s in found["trace"][::2]] == [length * k // 3 for k in (3, 2, 1)]
    assert blank["trace"] == []
    lines = nat("translate", *flags, stdin=LINE).ok().out.splitlines()
    assert (lines[0][:16], lines[6]) == ("pass 1  layer 1 ", found["text"])


@pytest.mark.parametrize(
    ("model", "loading", "line", "settings"),
    [
        ("run", {}, LINE.upper(), {}),
        ("run", {"reranker": STORED / "models/at"}, LINE, {"length_beam": 5}),
        (
            "models/dat",
            {},
            "Zu Hause malt das nette Mädchen eine kleine Frau.",
            {"path": "viterbi"},
        ),
    ],
)
def test_a_trace_follows_capitals_a_reranker_and_meant_repeats(model, loading, line, settings):
    translator = Translator.load(STORED / model, **loading)
    assert [translator.trace(line, **settings)[-1]["text"]] == translator.translate(
        [line], **settings
    )


def test_python_and_the_command_trace_what_the_model_is_given():
    line, translator = f"Die Frau 🐕 malt. {LINE}", Translator.load(STORED / "run")
    record = json.loads(nat("translate", STORED / "run", "--trace", "--json", stdin=line).ok().out)
    expected = [*translator.trace("Die Frau malt."), *translator.trace(LINE)]
    assert translator.trace(line) == expected
    assert [stage["text"] for stage in record["trace"]] == [stage["text"] for stage in expected]


def stage(tokens, probabilities, masked=True):
    flags = [masked] * len(tokens)
    return {
        "pass": 1,
        "layer": 1,
        "tokens": tokens,
        "probabilities": probabilities,
        "masked": flags,
    }


def test_a_terminal_shows_confidence_in_colour_unless_it_asks_for_none(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    trace = Trace([stage(["a", "b", "c", "·"], [0.7, 0.4, 0.39, 1.0])])
    key, row = trace.as_text(colour=True).splitlines()
    assert re.findall(r"\[(\d+)m(\S)\x1b", row) == [
        ("32", "a"),
        ("33", "b"),
        ("31", "c"),
        ("2", "·"),
    ]
    assert "writes nothing" in key and "given" not in key
    assert trace.as_text() == "pass 1  layer 1  a b c ·"
    monkeypatch.setenv("NO_COLOR", "1")
    assert "[32m" not in trace.as_text(colour=True)


def test_a_long_trace_keeps_its_columns_in_a_narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    trace = Trace([stage(["日本語", "x"] * 8, [1] * 16), stage(["red", "y"] * 8, [1] * 16, False)])
    text = Text.from_ansi(trace.as_text(colour=True)).plain
    rows = [line for line in text.splitlines() if line.startswith("pass")]
    assert len(rows) == 4 and max(map(cell_len, rows)) <= 60
    assert text.count("日本語") == text.count("[red]") == 8
    assert cell_len(rows[0].partition(" x")[0]) == cell_len(rows[1].partition(" [y]")[0])


def test_a_notebook_shows_tokens_as_text_with_their_probabilities():
    html = Trace([stage(["<b>"], [0.5], masked=False) | {"text": "<i>"}])._repr_html_()
    assert "[&lt;b&gt;]<br><small>0.50" in html and "&lt;i&gt;" in html


def test_the_picture_has_the_trace_as_text_and_loads_nothing(tmp_path, monkeypatch):
    script, path = ROOT / "examples/trace_picture.py", tmp_path / "trace.svg"
    arguments = script, STORED / "run", "[red]<b>Hund", path, "--iterations", 2
    monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
    with warnings.catch_warnings():
        runpy.run_path(str(script), run_name="__main__")
    svg = path.read_text("utf-8")
    text = "".join(ElementTree.fromstring(svg).itertext()).replace("\xa0", " ")
    assert "[red]<b>Hund" in text and "pass 2  layer 2" in text
    assert re.findall(r'https?:[^"]*|url\([^#]|@font-face', svg) == ["http://www.w3.org/2000/svg"]


@pytest.mark.filterwarnings("ignore:The sentence")
def test_what_cannot_be_traced_is_refused(monkeypatch):
    nat("translate", STORED / "export", "--trace").refused("export")
    engine = open_engine(STORED / "run", "cpu", "fp32")
    monkeypatch.setattr("torch.compile", lambda function, **_: function)  # slow to import
    assert Translator.load(STORED / "run", compile=True).trace(LINE) == Translator(engine).trace(
        LINE
    )
    with pytest.raises(UserError, match="export"):
        Translator.load(STORED / "export").trace(LINE)
    with pytest.raises(UserError, match="one sentence"):
        Translator.load(STORED / "run").trace(LINE * 100)
    monkeypatch.setattr(type(engine.model.network), "trace", Network.trace)
    with pytest.raises(UserError, match="family does not give a trace"):
        Translator(engine).trace(LINE)
