"""TSV, CSV and TMX as scripts, spreadsheets and translation tools save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
from xml.sax.saxutils import escape

import pytest
import yaml
from helpers import ROOT

from nat_lightning import TranslationWarning, UserError
from nat_lightning.data.formats.source import Reading
from nat_lightning.data.splits import read_any, table
from nat_lightning.store.run_folder import RunFolder
from nat_lightning.text import lines
from nat_lightning.text.lines import Encoding, read_lines, stream_lines

PAIRS = [
    ("Ein Mädchen läuft.", "A girl runs."),
    ("Ja, gern; später.", "Yes, gladly; later."),
    ('"Schau", sagte sie.', '"Look," she said.'),
    ("Ich spreche Deutsch", "I speak German"),
    ("Tom & Jerry <3", "Tom & Jerry <3"),
]
COMPRESSIONS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


@pytest.fixture
def read(tmp_path):
    def read(name, content, fields=None, encoding=None, languages=("de", "en")):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        read.source = table(path, Reading(languages, fields, Encoding(encoding, "data.encoding=")))
        return list(read.source.pairs())

    return read


def plain(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def written(rows, delimiter, quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    return text.getvalue()


def as_excel(rows):
    """Excel's tab-delimited text also quotes the cells that hold a comma."""

    def cell(text):
        return '"{}"'.format(text.replace('"', '""')) if set(text) & set('",\n') else text

    return plain(map(cell, row) for row in rows)


WRITERS = [
    ("a.tsv", plain),
    ("a.txt", as_excel),
    ("A.TSV", lambda rows: written(rows, "\t")),
    ("a.tsv", lambda rows: written(rows, "\t", csv.QUOTE_ALL)),
    ("a.csv", lambda rows: written(rows, ",")),
    ("A.CSV", lambda rows: written(rows, ";")),
    ("a.csv", lambda rows: written(rows, ";", csv.QUOTE_ALL)),
    ("a.csv", lambda rows: "sep=;\n" + written(rows, ";")),
    ("a.csv", lambda rows: written(rows, "\t")),
]
HEADINGS = [
    *(("English", "German"), ("Englisch", "Deutsch"), ("anglais", "allemand"), ("EN", "DE")),
    *(("en-US", "de-DE"), ("en_GB", "de_DE"), ("eng", "deu"), ("eng", "ger")),
    *(("English (United States)", "German (Germany)"), ("eng_Latn", "deu_Latn")),
    *(("target (en)", "source (de)"), ("Source [EN]", "Target [DE]")),
    *(("English sentence", "German sentence"), ("text_en", "text_de"), ("title_en", "title_de")),
    *(("Target text", "Source text"), (" english ", "GERMAN "), ("Satz (Englisch)", "Satz (DE)")),
]


@pytest.mark.parametrize(("english", "german"), HEADINGS)
def test_a_header_gives_the_direction_and_is_no_pair(english, german, read):
    rows = [(english, german), *(pair[::-1] for pair in PAIRS)]
    assert read("a.tsv", plain(rows)) == read("a.csv", written(rows, ",")) == PAIRS
    assert read("a.tsv", plain(rows), fields=("2", "1")) == PAIRS
    assert read("a.tsv", plain(rows), fields=(german, english)) == PAIRS


@pytest.mark.parametrize("header", ["enText\tdeText", "TargetText\tSourceText"])
def test_a_heading_may_be_in_camel_case(header, read):
    assert read("a.tsv", f"{header}\n" + plain(pair[::-1] for pair in PAIRS)) == PAIRS


@pytest.mark.parametrize(
    "header",
    [
        *("🇬🇧\t🇩🇪", "E\tD", "0\t1", "Original\tÜbersetzung", "ref\tsrc", "English.\tGerman."),
        "The English sentence as published\tThe German sentence as published",
    ],
)
def test_a_header_that_gives_no_direction_is_not_taken_for_a_pair(header, read):
    text = f"{header}\n" + plain(pair[::-1] for pair in PAIRS)
    with pytest.raises(UserError, match="cannot tell which columns"):
        read("a.tsv", text)
    assert read("a.tsv", text, fields=("2", "1")) == PAIRS


@pytest.mark.parametrize("header", [[], [("Source language", "Target language", "Text", "Output")]])
def test_columns_of_language_codes_are_not_the_sentences(header, read):
    text = written([*header, *(("en", "de", en, de) for de, en in PAIRS)], ",")
    with pytest.raises(UserError, match="cannot tell which columns"):
        read("a.csv", text)
    assert read("a.csv", text, fields=("4", "3")) == PAIRS


def test_concatenated_tables_may_differ_in_their_order(read):
    rows = [("de", "en"), *PAIRS]
    assert read("a.tsv", plain([*rows, *(row[::-1] for row in rows), *rows])) == 3 * PAIRS


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_ordinary_variants_gives_the_clean_pairs(seed, read):
    rng = random.Random(seed)
    english, german = rng.choice(HEADINGS)
    columns = {german: [de for de, _ in PAIRS], english: [en for _, en in PAIRS]}
    for extra in rng.sample(["id", "No", "Notes", "", "German notes", "French"], rng.randint(0, 3)):
        if extra != "German notes" or german == "German":
            columns[extra] = [rng.choice(["", "7", "check, please"]) for _ in PAIRS]
    order = rng.sample(list(columns), len(columns))
    rows = [order, *zip(*(columns[name] for name in order), strict=True)]
    empty = [""] * rng.choice([0, len(order)])
    for _ in range(rng.randint(0, 3)):
        rows.insert(rng.randint(0, len(rows)), empty)
    rows[:0] = rng.choice([[], [["German, English: my phrases", *empty[1:]]], [["Export"], []]])
    name, write = rng.choice(WRITERS)
    text = write(rows).replace("\r\n", "\n").replace("\n", rng.choice(["\n", "\r\n"]))
    encoding = rng.choice([None, "utf-8-sig", "utf-16", "cp1252"])
    content = text.encode(encoding or "utf-8")
    if suffix := rng.choice(["", *COMPRESSIONS]):
        content = COMPRESSIONS[suffix](content)
    named = None if encoding == "utf-8-sig" else encoding
    assert read(name + suffix, content, encoding=named) == PAIRS


@pytest.mark.parametrize(("name", "write"), WRITERS)
def test_positions_choose_the_columns_of_a_table_without_a_header(name, write, read):
    rows = [(en, de, "CC-BY 2.0 (France)") for de, en in PAIRS]
    assert read(name, write(rows), fields=("2", "1")) == PAIRS
    assert read(name, write([("My phrases", "", ""), *rows]), fields=("2", "1")) == PAIRS


@pytest.mark.parametrize(("name", "write"), WRITERS[1:])
def test_a_line_break_in_a_quoted_cell_is_a_space(name, write, read):
    rows = [("de", "en"), ("Eins,\nzwei", "One,\r\ntwo"), *PAIRS]
    assert read(name, write(rows)) == [("Eins, zwei", "One, two"), *PAIRS]


@pytest.mark.parametrize(
    "pairs",
    [
        PAIRS,
        [('"Hallo, Tom."', '"Hello, Tom."'), ("Ja, gut.", "Yes, fine.")],
        [("Nein.", "No."), ('"Hallo."', '"Hello."')],
        [('"Ich komme', "I will"), ('morgen."', "come tomorrow.")],
        [("Ja", "Yes"), ('"Ich', 'I"')],
        [("Deutsch", "German"), ("Englisch", "English")],
        [("Text", "text"), ("Es", "It")],
    ],
)
def test_a_plain_tsv_is_source_tab_target_and_its_quotes_are_text(pairs, read):
    assert read("a.tsv", plain(pairs)) == pairs


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("deu.txt", PAIRS),
        ("a.csv", PAIRS),
        ("a.tsv", [(*pair, "credit") for pair in PAIRS]),
        ("a.tsv", [("French", "Spanish"), *PAIRS]),
        ("a.tsv", [("English", "Translation"), *PAIRS]),
        ("a.tsv", [("English", "Übersetzung"), *PAIRS]),
        ("a.tsv", [("Sentence", "Translation"), *PAIRS]),
        ("a.tsv", [("de", "en-US", "en-GB"), ("Farbe", "color", "colour")]),
    ],
)
def test_an_unclear_direction_is_never_guessed(name, rows, read):
    with pytest.raises(UserError, match=rf"{name}, line 1: cannot tell .*data\.fields"):
        read(name, plain(rows))


def test_a_region_chooses_among_columns_of_one_language(read):
    text = plain([("German", "English (United States)", "en_GB"), ("Farbe", "color", "colour")])
    assert read("a.tsv", text, languages=("de", "en-GB")) == [("Farbe", "colour")]
    assert read("a.tsv", text, languages=("en-us", "en-GB")) == [("color", "colour")]


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_header_rows_the_languages_give_the_direction(order, read):
    rows = [*[("Source", "Target"), ("en", "de")][::order], *(pair[::-1] for pair in PAIRS)]
    assert read("a.tsv", plain(rows)) == PAIRS


def test_rows_above_the_header_that_might_be_pairs_are_counted(read):
    rows = [("Phrases",), ("Exported:", "May"), ("de", "en"), *PAIRS, ("de", "en"), PAIRS[0]]
    assert read("a.tsv", plain(rows)) == [*PAIRS, PAIRS[0]]
    assert read.source.skipped == {"above the header": 1}


@pytest.mark.parametrize(
    ("name", "content", "fields", "message"),
    [
        ("a.csv", "de,en\na,b\nJa, gut,Yes\n", None, "line 3: 3 comma-separated"),
        ("a.csv", 'de,en\n"a\nb",c\n"open,d\ne,f\n', None, "line 4: .*quotation marks"),
        ("a.csv", "Ja, gut;Yes\n", ("1", "2"), "sep=;"),
        ("a.tsv", "English\tGerman\nYes\tJa\n", ("1", "2"), "makes English the source"),
        ("a.tsv", "a\tb\n", ("3", "1"), "column 3, but there are 2"),
        ("a.tsv", "a\tb\rc\td\r\n", None, "CR alone"),
        ("a.tsv", "de\ten\n".encode("utf-16"), None, "data.encoding=utf-16"),
        ("a.tsv", "de\ten\nä\ta\n".encode("cp1252"), None, "line 2: .*data.encoding=cp1252"),
        ("a.de", "Ein Hund rennt.\n", None, r"\{lang\}"),
        ("a.csv", "\n,,\n", None, "is empty"),
        ("a.xlsx", b"PK", None, "CSV"),
        ("a.tsv.xz", lzma.compress(b"a\tb\n")[:-9], None, "not a whole xz file"),
        ("a.tsv.bz2", b"a\tb\n", None, "not a whole bzip2 file"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(name, content, fields, message, read):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(name, content, fields)


def test_json_keys_name_languages_as_headings_do(read):
    objects = (json.dumps({"id": 1, "English": en, "de_DE": de}) for de, en in PAIRS)
    assert read("a.JSONL", "\n".join(objects)) == PAIRS
    assert read("a.jsonl", "\n".join(json.dumps(p[::-1]) for p in PAIRS), ("2", "1")) == PAIRS


def tmx(units, declaration="", attribute="xml:lang"):
    variant = f'<tuv {attribute}="{{}}"><note>No</note><seg>{{}}</seg></tuv>'.format
    body = "".join(f"<tu>{''.join(variant(*each) for each in u.items())}</tu>\n" for u in units)
    return f'{declaration}<tmx version="1.4"><header srclang="en"/><body>\n{body}</body></tmx>'


UNITS = [{"EN-US": escape(en), "fr": "Non", "de_DE": escape(de)} for de, en in PAIRS]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "windows-1252"])
@pytest.mark.parametrize("attribute", ["xml:lang", "lang"])
def test_a_tmx_is_read_in_the_encoding_that_it_declares(encoding, attribute, read):
    declaration = f'<?xml version="1.0" encoding="{encoding}"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    units = [{"en": "Alone"}, *UNITS, {"en": "Untranslated", "de": " "}]
    content = gzip.compress(tmx(units, declaration, attribute).encode(encoding))
    assert read("a.TMX.gz", content) == list(read.source.pairs()) == PAIRS
    assert read.source.skipped == {"lacking a language": 2}


def test_data_encoding_overrides_what_a_tmx_declares(read):
    content = tmx(UNITS, '<?xml version="1.0" encoding="utf-8"?>').encode("cp1252")
    with pytest.raises(UserError, match=r"line 2: .*data\.encoding"):
        read("a.tmx", content)
    assert read("a.tmx", content, encoding="cp1252") == PAIRS


def test_a_tmx_segment_keeps_its_words_and_loses_its_formatting(read):
    bold = '<bpt i="1">&lt;b title="<sub>No</sub>"&gt;</bpt>gro&#223;er<ept i="1">&lt;/b&gt;</ept>'
    unit = {"de": f"\n  Ein {bold} <hi>Hund</hi><ph/>.", "en": "A<ph>&lt;br/&gt;</ph>dog\xa0!"}
    assert read("a.tmx", tmx([unit])) == [("Ein großer Hund.", "A dog\xa0!")]


def test_a_tmx_with_two_varieties_needs_one_named(read):
    content = tmx([{"de": "Farbe", "en-US": "color", "en-GB": "colour"}, {"de": "a", "en-US": "b"}])
    with pytest.raises(UserError, match="line 2: en could be en-US or en-GB"):
        read("a.tmx", content)
    assert read("a.tmx", content, fields=("de", "en-gb")) == [("Farbe", "colour")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tmx([{"de": "&a;"}], '<!DOCTYPE tmx [<!ENTITY a "aaa">]>'), "&a; is not expanded"),
        (tmx([{"de": "&a;"}], '<!DOCTYPE tmx [<!ENTITY a SYSTEM "a.txt">]>'), "&a; is not"),
        (tmx([{"de": "&nbsp;"}], '<!DOCTYPE tmx SYSTEM "tmx14.dtd">'), "line 2: .*&nbsp;"),
        (tmx(UNITS)[:-40], "line 6: not well-formed"),
        (tmx([{"fr": "Oui", "en": "Yes"}]), "languages are: en, fr"),
        ("<xliff/>", "not a TMX file"),
    ],
)
def test_a_faulty_tmx_is_refused_with_its_cause(content, message, read):
    with pytest.raises(UserError, match=message):
        read("a.tmx", content)


def test_iwslt_xml_decodes_each_reference_once(tmp_path):
    (tmp_path / "a.XML").write_text("<seg>M&#228;dchen&#10;&#xE4; &amp;#228; AT&T &copy</seg>")
    assert list(read_any(tmp_path / "a.XML")) == ["Mädchen ä &#228; AT&T &copy"]


@pytest.mark.parametrize("ending", ["", "\r", "\n", "\r\n", "\r\n\n \n"])
def test_a_cr_only_file_is_refused_however_it_ends(ending, tmp_path):
    (tmp_path / "a").write_bytes(f"one\rtwo{ending}".encode())
    with pytest.raises(UserError, match="line 1: lines end in CR alone"):
        list(read_lines(tmp_path / "a"))


@pytest.mark.parametrize("name", ["utf-16", "utf-16-be", "utf-32", "shift_jis", "gb18030"])
def test_a_stream_in_any_encoding_gives_each_line_as_it_arrives(name, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 1)
    stream = io.BytesIO("上の犬\r\n表\n".encode(name))  # in UTF-16, 上 holds the byte of LF
    groups = stream_lines(stream, "input", encoding=Encoding(name))
    assert next(groups) == ["上の犬"]
    assert stream.tell() < len(stream.getvalue())
    assert list(groups) == [["表"]]


def test_a_wrong_encoding_is_not_silent(tmp_path):
    (tmp_path / "a").write_text("Mädchen\n")
    with pytest.warns(TranslationWarning, match="looks like UTF-8"):
        list(read_lines(tmp_path / "a", encoding=Encoding("cp1252")))
    (tmp_path / "a").write_text("girl\n")
    with pytest.raises(UserError, match="line 1: not UTF-16"):
        list(read_lines(tmp_path / "a", encoding=Encoding("utf-16")))
    for name in ("ansi-ish", "base64"):
        with pytest.raises(UserError, match=f"--encoding {name} is not a text encoding"):
            Encoding(name, "--encoding ")


def test_a_tmx_segment_keeps_its_variables(read, tmp_path):
    text = "Delete <ph>%s</ph> of <ph>{count}</ph> files<ph>&lt;img/&gt;</ph>"
    assert read("a.tmx", tmx([{"de": "a", "en": text}])) == [("a", "Delete %s of {count} files")]
    without = table(tmp_path / "a.tmx", Reading(("de", "en"), tmx_variables=False))
    assert list(without) == [("a", "Delete of files")]


@pytest.mark.parametrize("block", [1, 7, 1 << 18])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_characters_that_xml_forbids_are_removed_and_counted(block, encoding, read, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", block)
    content = tmx([{"de": "a&#x1F;b&#11;c\x02&#228;", "en": "&amp;#x1F;"}]).encode(encoding)
    assert read("a.tmx", content) == [("ab cä", "&#x1F;")]
    assert read.source.skipped == {"characters that XML forbids": 3}


def test_columns_of_numbers_are_passed_over(read):
    rows = [(str(len(de)), de, en, str(len(en))) for de, en in PAIRS]
    header = ("len_de", "source", "target", "len_en")
    assert read("a.tsv", plain([header, *rows])) == PAIRS
    records = (json.dumps(dict(zip(header, row, strict=True))) for row in rows)
    assert read("a.jsonl", "\n".join(records)) == PAIRS
    header = ("ID", "Source (English)", "Target (Indonesian)")
    for key in ("{}", "menu.item{}"):
        rows = [(key.format(number), *pair) for number, pair in enumerate(PAIRS)]
        assert read("a.csv", written([header, *rows], ","), languages=("en", "id")) == PAIRS


@pytest.mark.parametrize(("train", "expected"), [("memory.TMX", False), ("pairs.tsv", None)])
def test_a_stored_run_on_a_tmx_goes_on_without_its_variables(train, expected, tmp_path):
    stored = (ROOT / "tests/released/0.2.0/run/config.yaml").read_text()
    config = yaml.safe_load(stored)
    config["data"]["train"] = train
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    assert RunFolder(tmp_path).read_config()["data"]["tmx_variables"] is expected
