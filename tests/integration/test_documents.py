"""Documents and protected spans, through the models and exports that release 0.1.0 stored."""

import json
import re
import warnings
from dataclasses import replace

import pytest
from helpers import ROOT, nat

from nat_lightning import TranslationWarning, Translator, UserError
from nat_lightning.inference.decoding import resolve_decoding
from nat_lightning.inference.loading import open_engine

STORED = ROOT / "tests/released/0.1.0"
MODEL = STORED / "run"
EVERY_MODEL = [*sorted(STORED.glob("models/*")), MODEL, STORED / "export", STORED / "int8"]
SENTENCES = ["Der Hund sieht die Katze.", "Zu Hause sucht ein Kind die Kinder.", "Die Frau malt."]
SPANS = ["https://example.com/x?y=1", "10:30", "%d", "<b>", "</b>", "👩‍🔬", "Max@Example.org"]
LINE = "Siehe {}, um {} bei {} {}Gästen{} {} oder {}.".format(*SPANS)


@pytest.mark.parametrize("path", EVERY_MODEL, ids=lambda path: path.name)
def test_every_stored_model_keeps_layout_and_spans(path):
    translator = Translator.load(path)
    layout = "# {}\r\n\r\n  - {}  {}\r\n"
    expected = layout.format(*translator.translate(SENTENCES))
    assert translator.translate_document(layout.format(*SENTENCES)) == expected

    document = translator.translate_document(f"{LINE} Der Bus 5772 hält.", terms=["Bus"])
    assert (re.findall(r"\d+", document.replace(SPANS[0], "")), document.count("Bus")) == (
        ["10", "30", "5772"],
        1,
    )
    (line,) = translator.translate_scored([LINE])
    for output in (document, line.text, *(each.text for each in line.candidates)):
        assert [output.count(span) for span in SPANS] == [1] * len(SPANS)
        assert output.index("<b>") < output.index("</b>")
        assert "⁇" not in output and "<unk>" not in output


def test_the_engine_is_the_model_alone_and_line_mode_leaves_ordinary_sentences_to_it():
    engine = open_engine(MODEL, "cpu", "fp32")
    lines = ["Der Bus 5772 hält.", "Der Hund 🐕 rennt.", "https://example.com", " ".join(SENTENCES)]
    with warnings.catch_warnings(action="error"):
        alone = [each.text for each in engine.translate(lines, resolve_decoding(engine.model))]
    number, emoji, link = Translator(engine).translate(lines[:3])
    assert (number, "🐕" in emoji, "🐕" in alone[1], link) == (alone[0], True, False, lines[2])


@pytest.mark.parametrize("paragraph", [" ".join(SENTENCES), "Der Hund\n\nDie Frau"])
def test_line_mode_warns_once_about_paragraphs(paragraph):
    translator = Translator.load(MODEL)
    with warnings.catch_warnings(action="error"):
        translator.translate(["Dr. Ott malt z. B. am 3. Mai.\n", "Siehe a.de/X. https://b.de"])
    with pytest.warns(TranslationWarning, match="Line 2 .*--document.*translate_document") as seen:
        assert len(translator.translate(["Der Hund.", paragraph, paragraph])) == 3
        assert "\n" not in translator.translate([paragraph])[0]
    assert len(seen) == 1


@pytest.mark.filterwarnings("ignore::nat_lightning.TranslationWarning")
def test_a_long_line_into_chinese_is_rejoined_without_spaces(monkeypatch):
    engine = open_engine(MODEL, "cpu", "fp32")
    tokenizer = engine.model.tokenizer
    tokenizer = replace(tokenizer, rules=replace(tokenizer.rules, target_language="zh_CN"))
    monkeypatch.setattr(type(tokenizer), "decode", lambda *_: "好。")
    translator = Translator(replace(engine, model=replace(engine.model, tokenizer=tokenizer)))
    assert translator.translate([" ".join(SENTENCES * 20)]) == ["好。" * 60]


def test_the_command_translates_a_document(tmp_path):
    (tmp_path / "terms.txt").write_bytes("\ufeffKatze\r\n\r\nZu Hause \r\n".encode())
    text = "{} {}\r\n\r\n\t{} AB-1x".format(*SENTENCES)
    flags = ("--document", "--terms", "terms.txt", "--protect", r"AB-\w+", "--iterations", 2)
    expected = Translator.load(MODEL).translate_document(
        text, terms=["Katze", "Zu Hause"], protect=r"AB-\w+", iterations=2
    )
    assert re.fullmatch(r".*Katze.*Zu Hause.*\r\n\r\n\t.* AB-1x", expected)
    assert nat("translate", MODEL, *flags, stdin="\ufeff" + text).ok().out == expected
    saved = text.encode("utf-16")
    assert nat("translate", MODEL, *flags, "--encoding", "utf-16", stdin=saved).ok().out == expected

    record = json.loads(nat("translate", MODEL, *flags, "--json", stdin=text).ok().out)
    assert (record["source"], record["text"]) == (text, expected)
    assert [each["source"] for each in record["sentences"]] == [*SENTENCES, "AB-1x"]
    assert [each["score"] is None for each in record["sentences"]] == [False] * 3 + [True]
    assert all(each["text"] in expected for each in record["sentences"])


@pytest.mark.parametrize(
    ("flags", "stdin", "words"),
    [
        (["--protect", "(a"], b"", ["(a", "regular expression"]),
        (["--protect", "a*"], b"", ["empty text"]),
        (["--terms", "missing.txt"], b"", ["missing.txt"]),
        (["--text", "tokenized"], b"Hund .", ["raw text"]),
        ([], b"Hund.\n\nM\xe4dchen", ["line 3", "not UTF-8"]),
        ([], b"Hund. " * 200_000, ["1,000,000 characters"]),
    ],
    ids=["invalid", "empty", "no-file", "tokenized", "latin-1", "long"],
)
def test_the_command_explains_a_mistake(flags, stdin, words):
    assert not nat("translate", MODEL, "--document", *flags, stdin=stdin).refused(*words).out


def test_a_document_is_one_string():
    with pytest.raises(UserError, match="one string"):
        Translator.load(MODEL).translate_document(SENTENCES)
