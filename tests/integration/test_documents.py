"""Documents and protected spans, through the models and exports that release 0.1.0 stored."""

import json
import re
import warnings
from dataclasses import replace

import pytest
from helpers import ROOT, nat

from nat_lightning import Translator, UserError
from nat_lightning.inference.decoding import resolve_decoding
from nat_lightning.inference.loading import open_engine
from nat_lightning.inference.streams import read_terms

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
    lines = [SENTENCES[0], "Der Hund 🐕 rennt.", "https://example.com", " ".join(SENTENCES)]
    with warnings.catch_warnings(action="error"):
        alone = [each.text for each in engine.translate(lines, resolve_decoding(engine.model))]
    plain, emoji, link = Translator(engine).translate(lines[:3])
    assert (plain, "🐕" in emoji, "🐕" in alone[1], link) == (alone[0], True, False, lines[2])


def test_a_line_keeps_its_numbers_and_spans():
    spans = ["1.500", "24.12.2025", "12,5", "@anna", "#Hundeleben", ":smile:", "$1", ":name", "▁"]
    spans += ["@anna@example.social", "/etc/hosts", "~/bilder/a.png", "--dry-run"]
    outputs = Translator.load(MODEL).translate([f"Der Hund sieht {x} Katzen." for x in spans])
    for span, output in zip(spans, outputs, strict=True):
        assert output.count(span) == 1 and "Hund " not in output


def test_a_line_without_a_word_comes_back():
    lines = ["***", "42", "1.500", "- - -", "  ...  ", "?!", "▁", "3 + 4 = 7", ""]
    assert Translator.load(MODEL).translate(lines) == lines


def test_the_sentences_of_a_line_are_translated_one_by_one():
    translator = Translator.load(MODEL)
    alone = translator.translate_scored(SENTENCES)
    with warnings.catch_warnings(action="error"):
        spaced, broken = translator.translate_scored(map(str.join, " \n", [SENTENCES] * 2))
    assert spaced.text == broken.text == " ".join(each.text for each in alone)
    assert spaced.score == pytest.approx(sum(each.score for each in alone) / 3, abs=1e-4)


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
    text = "{} {}\r\n\r\n  {} AB-1x".format(*SENTENCES)
    flags = ("--document", "--terms", "terms.txt", "--protect", r"AB-\w+", "--iterations", 2)
    expected = Translator.load(MODEL).translate_document(
        text, terms=["Katze", "Zu Hause"], protect=r"AB-\w+", iterations=2
    )
    assert re.fullmatch(r".*Katze.*Zu Hause.*\r\n\r\n  .* AB-1x", expected)
    assert nat("translate", MODEL, *flags, stdin="\ufeff" + text).ok().out == "\ufeff" + expected
    saved = text.encode("utf-16")
    assert nat("translate", MODEL, *flags, "--encoding", "utf-16", stdin=saved).ok().out == expected

    record = json.loads(nat("translate", MODEL, *flags, "--json", stdin=text).ok().out)
    assert (record["source"], record["text"]) == (text, expected)
    assert [each["source"] for each in record["sentences"]] == [*SENTENCES, "AB-1x"]
    assert [each["score"] is None for each in record["sentences"]] == [False] * 3 + [True]
    assert all(each["text"] in expected for each in record["sentences"])


def test_the_command_takes_a_format_and_a_glossary(tmp_path):
    (tmp_path / "glossary.tsv").write_text("Katze\tcat & co\nHund\n")
    flags = ("--format", "html", "--terms", "glossary.tsv")
    page = f"    <p>{SENTENCES[0]}</p>"
    output = nat("translate", STORED / "export", "--document", *flags, stdin=page).ok().out
    assert re.fullmatch(r"    <p>.*Hund.*cat &amp; co.*</p>", output) and "sieht" not in output
    nat("translate", MODEL, *flags, stdin=page).refused("--document")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", '\ufeffHund\t"a ""dog"", too"\tnote\r\n\t\r\nKatze\t\r\n'),
        ("a.txt", 'Hund\ta "dog", too\n\n\tKatze'),
        ("a.csv", 'Hund,"a ""dog"", too"\nKatze,'),
        ("a.CSV", 'Hund;"a ""dog"", too"\nKatze;'),
    ],
)
def test_a_glossary_is_read_as_spreadsheets_save_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    entries = [entry for entry in read_terms(tmp_path / name) if entry[0]]
    assert entries == [("Hund", 'a "dog", too'), ("Katze", "")]


@pytest.mark.parametrize(
    ("content", "message"), [("Hund;dog", "no tab"), ('a\tb\nHund\t"dog', "line 2: .*quotation")]
)
def test_an_unclear_glossary_is_refused(tmp_path, content, message):
    (tmp_path / "a.tsv").write_text(content)
    with pytest.raises(UserError, match=message):
        list(read_terms(tmp_path / "a.tsv"))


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
