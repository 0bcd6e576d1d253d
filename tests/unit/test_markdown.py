"""Markdown through a model: only its text changes, and what the model writes stays text."""

import html
import json
import random
import re

import pytest
from helpers import ROOT
from support.documents import (
    COMMONMARK,
    EXTENDED,
    HOSTILE,
    MARKUP,
    Fake,
    elements,
    hostile,
    translated,
)

H = "«Der Hund sieht die Katze.»"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "marked",
    [
        f"## 1. {H}\n\n«Titel»\n===\n\n# «Hund» #",
        f"- ```\n  ein Hund\n  ```\n- {H}\n\n***\n\n    ein Hund\n\n\tKatze",
        '[«die Katze»][tier]\n\n[tier]: https://example.org/k "Katze"',
        f"{H}[^a] {H}\n\n[^a]: {H}\n\n    «Noch mehr.»",
        f"[![«Bau»](b.svg)](https://example.org/ci) {H}",
        f'\ufeff+++\ntitle = "Hund"\n+++\n{H}',
        f"---\n# Kopf\ntitle: Hund\n---\n{H}",
        f"---\n{H}\n\n---\n",
        "«Es gilt» $x_i^2 + y$ «und» \\(a + b\\).\n\n$$\na + b\n$$\n\n\\[\nx = y\n\\]",
        "«Es kostet 5 $ und 6 $ mehr.»",
        '«Der Hund sieht» <span translate="no">die *Katze*</span>.',
        f'<div translate="no">\n\nDer Hund\n\n</div>\n\n{H} «Nimm» <code>\n\n{H}',
        f"> <p>«Der Hund»\n> «rennt.»</p>\n>\n> [!NOTE]\n> {H}",
        "«Hund» | «Katze»\n-|-\n`a\\|b` «Maus» | «Maus»\n",
        "- [ ] «Ein» ***«roter»*** ~~«Ball»~~ <https://a.de/x>\\\n  «rollt» [`weg`](x 'Titel').",
        "«Ein» `langer\nCode` «und ein» [«Link»](file:///a\n'b') «hier». <!-- Hund -->",
        "# «Hund» {#hund}\n\n!!! note\n«Hund» \\* «und» \\_«Katze» &amp; [«Maus»] «da»",
    ],
)
def test_only_the_text_is_translated(marked, line_end):
    marked = marked.replace("\n", line_end)
    expected = re.sub("«(.*?)»", lambda match: match[1].upper(), marked)
    assert translated(re.sub("[«»]", "", marked), Fake()) == expected


def test_a_link_that_is_named_by_its_text_keeps_its_address():
    text = "Ein [Hund] und [die Katze][] und [1].\n\n[hund]: a\n[die Katze]: b\n[1]: c"
    output = translated(text, Fake(lambda x: x.replace("Hund", "dog").replace("Katze", "cat")))
    assert output.startswith("Ein [dog][Hund] und [die cat][die Katze] und [1].\n")


def test_the_model_sees_clean_words():
    model = Fake()
    translated("<p>die Kat&shy;ze</p>\n\nG&auml;ste \\& Kat&shy;ze &quot;da&quot;", model)
    assert model.batches == [["die Katze", 'Gäste & Katze "da"']]


def test_emphasis_that_marks_cannot_write_is_written_as_html():
    model = Fake(lambda _: "他说**“好”**了")
    assert translated("Er sagt **gut** da", model, ("de", "zh")) == "他说<strong>“好”</strong>了"


def test_code_may_change_places_but_not_cross_a_tag():
    model = Fake(lambda text: " ".join(reversed(text.split())))
    assert translated("`a` ruft `b`", model) == "`b` ruft `a`"
    text = "`a` ruft *nun `b` auf* hier"
    assert elements(translated(text, model)) == elements(text)


@pytest.mark.parametrize(
    "frame",
    [
        "{}",
        "# {}",
        "{}\n---",
        "- {}",
        "> 1. {}",
        "{}|-\n-|-",
        "|{}|\n|-|",
        "[{}](a)",
        "*{}*",
        "![{}](a)",
        "<p>{}</p>",
        "`a`  \n{}",
        "[^a]\n\n[^a]: {}",
        "<b>{}</b>",
    ],
)
def test_what_the_model_writes_stays_text(frame):
    rng, frame = random.Random(0), frame + "\n\n[foo]: /url"
    mixed = ["".join(rng.choices([*MARKUP, " ", "x"], k=4)) for _ in range(40)]
    for output in [*MARKUP, *(f"{each} x" for each in MARKUP), *mixed]:
        page = EXTENDED.render(translated(frame.format("Hund"), Fake(lambda _, x=output: x)))
        written = html.escape(" ".join(output.split()) or "Hund", quote=False)
        expected = EXTENDED.render(frame.format("Hund")).replace("Hund", written)
        assert page.replace("&quot;", '"') == expected, output


WORDS = ["der Hund", "sieht", "eine Katze.", "Sie rennt,", "„weg“", "(da)", "3.", "5 $", "ü&szlig;"]
ATOMS = [
    *(
        "`a*b`",
        "`` ` ``",
        "$x_1$",
        "<https://a.de>",
        "https://a.de/x_y",
        "[^a]",
        "[foo]",
        "[foo][]",
    ),
    *("<br>", "<!-- c -->", "&amp;", "&nbsp;", "\\*", "\\[", "*", "_", "[", "<", "!", "%s", "🐕"),
    '<span translate="no">a *b*</span>',
]
FRAMES = ["*{}*", "**{}**", "_{}_", "~~{}~~", "[{}](/u 't')", "[{}][foo]", "![{}](i)", "<b>{}</b>"]


def inline(rng, gaps=(" ", " ", " ", "", "\n", "  \n"), depth=0):
    text = rng.choice(WORDS)
    for _ in range(rng.randrange(5 - 2 * depth)):
        if depth < 2 and rng.random() < 0.3:
            text += rng.choice(gaps) + rng.choice(FRAMES).format(inline(rng, gaps, depth + 1))
        else:
            text += rng.choice(gaps) + rng.choice(rng.choice([WORDS, ATOMS]))
    return text


def block(rng, depth=0):
    if depth < 2 and rng.random() < 0.3:
        first, rest = rng.choice([("> ", "> "), ("- ", "  "), ("1.\t", "\t"), ("[^a]: ", "    ")])
        return first + f"{block(rng, depth + 1)}\n\n{block(rng, depth + 1)}".replace(
            "\n", f"\n{rest}"
        )
    frame = rng.choice(
        ["## {}", "{}\n===", "{} | {}\n-|-\n|{}|", "```\n{}\n```", "    {}", "<div>{}\n{}</div>"]
    )
    cells = [inline(rng, (" ", "")) for _ in range(3)]
    return rng.choice([inline(rng), frame.format(*cells)])


def generated(seed):
    rng = random.Random(seed)
    text = "\n\n".join([block(rng), block(rng), "[foo]: /url"])
    return text.replace("\n", rng.choice(["\n", "\r\n"]))


def assert_round_trip(text):
    """A model that returns its input changes no byte, and one that adds a letter only adds that."""
    assert translated(text, Fake(str)) == text
    output = translated(text, Fake(lambda x: re.sub(r"(?<![^ ])([^\W\d_]+)(?![^ ])", r"\1ǂ", x)))
    pages = [EXTENDED.render(each) for each in (output, text)]
    words = [html.unescape(re.sub(r"<[A-Za-z/!][^<>]*>|\s|ǂ", "", page)) for page in pages]
    assert (elements(output), words[0]) == (elements(text), words[1]), (text, output)


def test_a_generated_document_survives_the_round_trip():
    for seed in range(150):
        assert_round_trip(generated(seed))


@pytest.mark.parametrize("text", ["Ein \0 *Hund*.", "Ein \ufffd  Hund ⁇ da."])
def test_the_marks_of_unknown_characters_survive_the_round_trip(text):
    assert translated(text, Fake(str)) == text


def test_the_manual_survives_the_round_trip():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text()
        assert translated(text, Fake(str)) == text
        assert elements(translated(text, hostile("writes markup"))) == elements(text), page.name


def nesting(text):
    """List each element with those round it. Neighbours, such as two code spans, may swap."""
    found, around = [], []
    for tag in elements(text):
        found.append([*around, tag])
        if tag.startswith("</"):
            del around[-1:]
        elif not re.match(r"<(?:!|br|hr|img)|(?s:.+</)", tag):
            around.append(tag)
    return sorted(found)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", HOSTILE)
def test_a_generated_document_keeps_its_elements_whatever_the_model_does(name):
    for seed in range(40):
        text = generated(seed)
        output = translated(text, hostile(name, seed))
        assert nesting(output) == nesting(text), (text, output)


@pytest.mark.filterwarnings("ignore::nat_lightning.TranslationWarning")
def test_the_commonmark_examples_keep_their_elements(real_data):
    examples = json.loads((real_data / "commonmark/examples.json").read_text())
    for number, text in enumerate(each["markdown"] for each in examples):
        assert translated(text, Fake(str)) == text
        for name in HOSTILE:
            output = translated(text, hostile(name, number))
            assert elements(output, COMMONMARK) == elements(text, COMMONMARK), (name, text, output)
