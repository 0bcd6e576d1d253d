# ruff: noqa: RUF001
import re

import pytest

from nat_lightning import UserError
from nat_lightning.documents.layout import plain_markup
from nat_lightning.documents.spans import SpanFinder, quantity


def found(text, **options):
    return [span.text for span in SpanFinder(**options).find(text, plain_markup(text))]


@pytest.mark.parametrize(
    "span",
    [
        *("https://example.com/x?y=1&z=%20d#top", "www.a.de/wiki/Hund_(Tier)", "example.org/a"),
        *("ftp://127.0.0.1:21/", "a.b+c@mail.example.co.uk", "mailto:o'neil@example.com"),
        *("hund.shop", "example.museum/a", r"C:\temp\neu.txt", "10–20", "123-4567", "3x4"),
        *("@anna", "@anna@example.social", "#Hundeleben", ":smile:", ":+1:", "$1", ":name", "▁"),
        *("/etc/hosts", "~/bilder/a.png", "../a", "docs/a.md", "--dry-run", "--out=a/b", "$x_i^2$"),
        *(r"\(a + b\)", '<span translate="no">ein <b>Hund</b></span>', "[00:01.5 --> 00:04.0]"),
        *("[b]", "[/url]", "[color=#f00]"),
        *("%d", "%1$s", "%(name)s", "%.2f", "%05lld", "%@", "%1", "%d/%d", "%s%s", "%PATH%"),
        *("{}", "{0}", "{name}", "{x:>3}", "{{ x }}", "${x}", "$HOME", "%{n}", "{% if a %}"),
        *("<b>", "</b>", "<br/>", "<a href=\"x>y\" title='Ja. Nein'>", "<x:y-z>", "<0>"),
        *("<!-- Ein Wort. -->", "<code>a < b</code>", "`a. B`", "``x``", "&amp;", "&#8594;"),
        *("🐕", "👨‍👩‍👧", "🇩🇪", "👍🏽", "1️⃣", "❤️", "🏳️‍🌈", "™"),
        "🏴\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f",
        *("5772", "10:30", "3.10.2020", "2024-01-31", "1.000,5", "10 000", "v1.2.3", "-5", "A4"),
    ],
)
@pytest.mark.parametrize("frame", ["Siehe {} hier.", "Siehe {}, ja.", "Ja ({}).", "{}.", "见{}。"])
def test_a_span_is_found_whole(span, frame):
    assert found(frame.format(span)) == [span]


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("Nur 50% der Leute sind 100%ig sicher.", ["50", "100"]),
        ("Wenn a < b und c > d, dann A & B; usw.", []),
        ("Lehrer*innen und Schüler*innen, snake_case_name, a * b * c", []),
        ("Lehrer:innen und/oder km/h -- gut: so; C# mit Ein- und -ausgang", []),
        ("Für 5 $ und 6 $, oder $7.50", ["5", "6", "7.50"]),
        ("Nimm <code> für Code.", ["<code>"]),
        ("[![Bau](b.svg)](c) Ja", ["[", "![", "](b.svg)", "](c)"]),
        ("Ein **Hund** und [eine Katze](http://a.de/x).", ["**", "**", "[", "](http://a.de/x)"]),
        ("Eine [Katze][k] und a[x][y], laut [1][2].", ["[", "][k]", "1", "2"]),
        ("---\ntitle: Hund\n---\nJa.\n---\n", ["---\ntitle: Hund\n---"]),
        ("---\nEin Hund.\n---\n", []),
        ("1,5-2,5 und 9-10:30", ["1,5", "2,5", "9", "10:30"]),
        ("🇩🇪🇫🇷", ["🇩🇪", "🇫🇷"]),
        ("见https://a.cn/x了解", ["https://a.cn/x"]),
    ],
)
def test_prose_is_not_taken_for_a_span(text, spans):
    assert found(text) == spans


def test_terms_are_whole_words_in_their_own_case_and_the_longest_wins():
    terms = ["Hund", "Roter Hund", "C++", "Käse", "北京", ""]
    text = "Roter\nHund, Hunde, hund, Hund, C++, Ka\u0308se, 在北京市"
    assert found(text, terms=terms) == ["Roter\nHund", "Hund", "C++", "Ka\u0308se", "北京"]


def test_many_terms_may_share_their_first_word():
    terms = [f"der Hund{number}" for number in range(2000)]
    assert found("der Hund und der Hund1999, der\n\nHund7", terms=terms) == [
        "der Hund1999",
        "Hund7",
    ]


def test_an_invisible_mark_in_a_term_does_not_hide_it():
    assert found("Ein Fahrrad.", terms=["\u200eFahr\u00adrad\u200b"]) == ["Fahrrad"]


def test_a_pattern_that_overlaps_a_link_does_not_cut_it():
    patterns = [r"ex\w+", re.compile("hund", re.IGNORECASE)]
    assert found("HUND https://example.com", patterns=patterns) == ["HUND", "https://example.com"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patterns": "(a"}, "not a regular expression"),
        ({"patterns": "a*"}, "matches empty text"),
        ({"patterns": r"\b"}, "matches empty text"),
        ({"patterns": [3]}, "must be a regular expression"),
        ({"patterns": re.compile(b"a")}, "must be a regular expression"),
        ({"terms": [None]}, "must be a string"),
        ({"terms": {"Hund": 3}}, "must be a string"),
        ({"terms": ["Hund\tdog", ("Hund", "hound")]}, "two translations, 'dog' and 'hound'"),
    ],
)
def test_a_bad_request_is_explained(options, message):
    with pytest.raises(UserError, match=message):
        found("Ein Hund", **options)


def test_a_quantity_is_read_by_its_language():
    assert quantity("1.000,5", "de") == quantity("1,000.5", "en-GB") == ("", "1000", "5")
    assert quantity("1\u202f000", "fr") == quantity("١٠٠٠", "ar") == ("", "1000", "")
    assert quantity("1,000", "de") != quantity("1,000", "en")
    assert quantity("3.11", "de") is quantity("10:30", "de") is None
