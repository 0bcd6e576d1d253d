"""HTML through a model: its markup comes back as it was, and what the model writes stays text."""

import random
import re
from html.parser import HTMLParser

import pytest
from support.documents import Fake
from support.documents import translated as in_format
from support.serving import shout


def translated(page, write=shout):
    return in_format(page, Fake(write), format="html")


@pytest.mark.parametrize(
    "page",
    [
        "<p>«Ein» <b>«Hund»</b> «rennt». «Er bellt».</p>\n<ul>\n  <li>«Katze»\n  <li>«Maus»</ul>",
        """<A HREF='x?a=1&b=2' title="ein > Hund">«Hund»</A><img alt="ein Hund" src=a.png>""",
        "<!DOCTYPE html><title>«Hund»</title><!-- <p>Katze</p> --><br/>«Maus»",
        "<script>if (a<b) say('<p>Hund')</script><style>p > b { top: 0 }</style>«Hund»",
        "<pre>Hund\n  <b>Katze</b></pre><textarea><b>Maus</textarea>«Hund»",
        "«Ruf» <code>hund(<i>x</i>)</code> «mit» <kbd>Strg</kbd> «auf».",
        '«Der» <span translate="no">Hund <span>und</span> Katze</span> «rennt».',
        '<div class="a notranslate"><p>Hund<p translate=yes>«Katze»</div>«Maus»',
        "<p translate=no>Hund<p>«Katze»<ul><li translate=no>Hund<li>«Maus»</ul>",
        "<table><tr><td TRANSLATE='NO'>Hund<td>«Katze»<tr><td>«Maus»</table>",
        "«Hund» &amp; «Katze»&nbsp;&#8594; &lt;0&gt; {0} <code>x</code> «Maus»",
        "<i class=icon></i> «Speichern» <img src=a.png>",
        '<svg viewBox="0 0 1 1"/>«Hund» <a href="nie geschlossen',
        "<![x]><![if IE]>«Hund»<![endif]><p><![CDATA[a > b]]>«Maus»<![",
        "<!-->«Hund»<p><!-- a -- > Katze -->«Maus»<script translate=yes>a<b",
        f'<p title="&#{"1" * 5000};">«Hund» <a translate=no href=a/>Katze</a>',
        "<p\r\nid=a&translate=no>«Hund»\r\n<b\n>«Katze»</b\n><iframe><p>Maus</iframe>«Ja»",
    ],
)
def test_only_the_text_is_translated(page):
    expected = re.sub("«(.*?)»", lambda match: match[1].upper(), page)
    assert translated(re.sub("[«»]", "", page)) == expected


def test_a_sentence_is_whole_across_inline_tags_and_lines_but_not_across_blocks():
    model = Fake(shout)
    page = "<td>\n Ein <i>kleiner\n\n  Hund</i> rennt </td><td>die Kat&shy;ze</td>"
    assert in_format(page, model, format="html") == (
        "<td>\n EIN <i>KLEINER\n\n  HUND</i> RENNT </td><td>DIE KATZE</td>"
    )
    assert model.batches[0] == ["Ein <i>kleiner Hund</i> rennt", "die Katze"]


def test_what_the_model_writes_is_escaped():
    output = translated("<p>Hund</p>", lambda _: "<script>a & b &amp; </0></script>")
    assert output == "<p>&lt;script&gt;a &amp; b &amp;amp; &lt;/0&gt;&lt;/script&gt;</p>"
    assert translated("a < b &copy c <0>") == "A &lt; B &copy C <0>"


@pytest.mark.parametrize("format", ["html", "markdown"])
@pytest.mark.parametrize(
    "page",
    [
        "Ein <span translate=no>a<i translate=yes> Hund rennt </i>b</span> weg",
        "<var>a<br>b</var> ruft <kbd>c</kbd> auf",
    ],
)
def test_code_with_one_end_of_an_element_keeps_its_order(page, format):
    model = Fake(lambda text: " ".join(reversed(re.findall(r"(?:<[^>]*>|\S)+", text))))
    assert markup_of(in_format(page, model, format=format)) == markup_of(page)


def markup_of(page):
    parser, found = HTMLParser(), []
    parser.handle_starttag = parser.handle_endtag = lambda *tag: found.append(tag)
    parser.feed(page)
    return found


def test_any_page_keeps_its_tags_in_order_whatever_the_model_does():
    rng = random.Random(0)
    pieces = [
        *(
            "<p>",
            "</p>",
            "<b>",
            "</b>",
            '<a href="x">',
            "</a>",
            "<br>",
            "<img src=x>",
            "<!-- x -->",
        ),
        *("<code>x</code>", "Hund ", "Eine Frau liest. ", "\n", " 12 ", "&amp;", "{0}", "{", "}"),
        *("`", "*", "|", " < ", "&", "www.example.org ", "😀", "- ", '"'),
    ]

    def garble(line):
        words = [*line.split(), "<i>", "</1>", "{0}", "&", "dog"]
        return " ".join(rng.sample(words, rng.randint(0, len(words))))

    for _ in range(150):
        page = "".join(rng.choices(pieces, k=rng.randint(1, 14)))
        assert translated(page, str) == page
        ours, theirs = markup_of(page), markup_of(translated(page, garble))
        assert sorted(ours) == sorted(theirs), page
        # Inline code is a word of its sentence, and may move with it.
        assert [x for x in ours if x[0] != "code"] == [x for x in theirs if x[0] != "code"], page
