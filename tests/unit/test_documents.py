import random
import re
from functools import partial

import pytest
from support.documents import HOSTILE, Fake, hostile
from support.documents import translated as in_format

from nat_lightning import UserError
from nat_lightning.documents.layout import plain_markup
from nat_lightning.documents.protection import MAX_BATCHES
from nat_lightning.documents.spans import SpanFinder
from nat_lightning.documents.translation import (
    FORMATS,
    MAX_DOCUMENT_CHARACTERS,
    Document,
    translate_documents,
)

translated = partial(in_format, format="text")


def letters_only(sentence):
    return " ".join(re.findall(r"[^\W\d_]{2,}[,.!?]?", sentence))


LAYOUTS = [
    ("", []),
    (" \n\t\n", []),
    ("Ein Hund.  Eine Frau.\n\n\n  Ein Kind.  ", ["Ein Hund.", "Eine Frau.", "Ein Kind."]),
    ("\ufeff## Der Titel ##\nein Hund.\n---\n", ["Der Titel", "ein Hund."]),
    ("- Hund\n  * Katze\n12. Kind\n• [X] Frau", ["Hund", "Katze", "Kind", "Frau"]),
    ("> Ein Hund\n> rennt.\n>\n>> Eine Frau.\n", ["Ein Hund rennt.", "Eine Frau."]),
    ("  Der Hund sieht die\n  Katze. Er rennt,\n  weil es regnet.\n", None),
    ("- Ein Hund rennt am\n  3. Mai weg.\n- Ja.", ["Ein Hund rennt am 3. Mai weg.", "Ja."]),
    ("Max Ott\nAm Markt 5\n10115 Berlin", ["Max Ott", "Am Markt 5", "10115 Berlin"]),
    ("Ein Tag im Park\nHunde rennen.", ["Ein Tag im Park", "Hunde rennen."]),
    ("Der Hund rennt\nDie Frau liest.", ["Der Hund rennt", "Die Frau liest."]),
    ("Bis bald,\nMax Ott", ["Bis bald,", "Max Ott"]),
    ("rote Rosen\nblaue Veilchen", ["rote Rosen", "blaue Veilchen"]),
    ("Ein Hund  \nrennt.", ["Ein Hund", "rennt."]),
    ("| Hund | Eine Frau |\n|---|---|\nKind\tMann", ["Hund", "Eine Frau", "Kind", "Mann"]),
    ("„Komm her. Jetzt!“ (Er geht.)", ["Komm her.", "Jetzt!", "Er geht."]),
    ("Hund\n```\nEIN. WORT\n\nMEHR\n```\nKatze", ["Hund", "Katze"]),
    ("<P>Hund</P><P><I>Eins. Zwei.</I><BR>Drei</P>", ["Hund", "Eins.", "Zwei.", "Drei"]),
    ("[00:00.000 --> 00:04.000]  Ein Hund.\n[00:04] Ja.", ["Ein Hund.", "Ja."]),
    ("Ja.<BR>Ein Hund\nrennt.<BR>Nein", ["Ja.", "Ein Hund rennt.", "Nein"]),
    ("Ask the\nFBI.\n\nSiehe dazu\n*Faust*.", ["Ask the FBI.", "Siehe dazu *Faust*."]),
    ("🐕 12:30\n\n%S {0} 5", None),
]


@pytest.mark.parametrize("format", ["markdown", "text"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("text", "sentences"), LAYOUTS)
def test_layout_comes_back_and_the_model_sees_only_sentences(text, sentences, line_end, format):
    text, model = text.replace("\n", line_end), Fake()
    assert translated(text, model, format=format) == text.upper()
    if sentences is not None:
        assert model.batches == ([sentences] if sentences else [])


def test_a_wrapped_sentence_is_translated_whole_and_spread_over_its_lines():
    english = {
        "Der Hund sieht die Katze, weil er ein Fahrrad hat.": (
            "The dog sees the cat, because it has a bicycle."
        ),
        "Das geht so nicht.": "No.",
    }
    text = "> Der Hund sieht die\n> Katze, weil er ein Fahr-\n> rad hat.\n\nDas geht\nso nicht.\n"
    assert translated(text, Fake(english.get)) == (
        "> The dog sees the\n> cat, because it has a\n> bicycle.\n\nNo.\n"
    )


def test_sentences_are_rejoined_as_the_target_writes_them():
    into_chinese, into_english = Fake(lambda _: "好。"), Fake(lambda _: "Good.")
    assert translated("Ja. Nein.\nDoch.", into_chinese, ("de", "zh-CN")) == "好。好。\n好。"
    assert translated("好。“对。”是。", into_english, ("zh", "en")) == "Good. “Good.” Good."


def test_documents_share_one_batch_and_only_failures_are_sent_again():
    model = Fake(lambda sentence: sentence.replace("5772", "five"))
    texts = ["Ein Hund. Bus 5772 hält.", "https://example.com 🐕", "Bus 7 hält."]
    results = translate_documents([Document.parse(text, ("de", "en")) for text in texts], model)
    assert [result.text for result in results] == texts
    assert [len(batch) for batch in model.batches] == [3, 1]


@pytest.mark.parametrize(
    ("source", "output", "expected"),
    [
        ("Es kostet 1.000,5 Euro.", "It costs 1,000.5 euros.", "It costs 1,000.5 euros."),
        ("Es kostet 1.000,5 Euro.", "It costs 10,005 euros.", "It costs 1.000,5 euros."),
        ("Linie 5772 hält.", "Here line 572 stops.", "Here line 5772 stops."),
        ("Linie 5772 hält.", "Line 5772 5772 stops.", "Line 5772 stops."),
        ("Es sind 3 bis 6 Hunde.", "There are 3-6 dogs.", "There are 3-6 dogs."),
        ("Es sind 10x20 Meter.", "It is 10-20 metres.", "It is 10x20 metres."),
        ("{a} sieht <b>ihn</b>.", "<b>He</b> is seen by {a}.", "<b>He</b> is seen by {a}."),
    ],
)
def test_what_the_model_placed_stays_where_it_is(source, output, expected):
    assert translated(source, Fake({source: output}.get)) == expected


def test_a_number_that_the_model_makes_of_a_word_is_kept():
    model = Fake(lambda sentence: sentence.replace("Vierzig", "40"))
    assert translated("Vierzig Kinder und 3 Hunde.", model) == "40 Kinder und 3 Hunde."


def test_a_stand_in_follows_the_models_word_order():
    model = Fake(lambda sentence: " ".join(reversed(re.sub(r"\S*/\S*", "", sentence).split())))
    assert translated("eins https://a.de/x zwei drei", model) == "drei zwei https://a.de/x eins"


@pytest.mark.parametrize(
    "text",
    [
        "Siehe https://example.com/x?y=1, um 10:30 bei %d <b>Gästen</b>",
        "Ein Hund 🐕 rennt. Toll! 😀",
        "<i>Ein <b>roter</b> Ball</i>, sagt <a href='x'>Max</a>.",
        "Schreib an max@example.com (oder `mail`), bitte.",
        "Ein **roter** Ball und [ein Hund](https://a.de) bei (%s) hier.",
        "Zehn&nbsp;Hunde &amp; Katzen im Bus 3.",
    ],
)
def test_spans_return_to_their_words_when_the_model_copies_none(text):
    def model(sentence):
        return re.sub(r"  +", " ", re.sub(r"[^\w ,.!()]|\d|\b\w\b", "", sentence))

    assert translated(text, Fake(model)) == text


def test_a_stand_ins_ordinal_suffix_is_corrected():
    model = Fake(lambda sentence: "On May 3rd." if sentence == "Am 3. Mai." else "In May.")
    assert translated("Am 22. Mai.", model) == "On May 22nd."


def test_tags_follow_their_words_when_the_order_changes():
    english = {"Er hat den Hund gesehen.": "He has seen the dog.", "gesehen": "Seen"}
    model = Fake(lambda sentence: english.get(sentence, "He has."))
    assert translated("Er hat den Hund <b>gesehen</b>.", model) == "He has <b>seen</b> the dog."


def test_terms_and_patterns_are_not_translated():
    output = translated("Der Rote Hund mag AB-x.", Fake(), terms=["Rote Hund"], patterns=r"AB-\w")
    assert output == "DER Rote Hund MAG AB-x."


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("model", "last_seen"),
    [
        (lambda text: text.replace("Hund", "hound"), "Ein Hund rennt."),
        (lambda text: text.replace("Hund", "dog"), "Ein hound rennt."),
        (lambda text: re.sub("Hund|hound", "dog", text), "Ein John rennt."),
        (lambda text: "Ein rennt.", "Ein rennt."),
    ],
)
def test_a_glossary_gives_a_term_its_translation(model, last_seen, format):
    model = Fake(model)
    output = translated("Ein Hund rennt.<br>Hund", model, format=format, terms={"Hund": "hound"})
    assert (output, model.batches[-1]) == ("Ein hound rennt.<br>hound", [last_seen])


def test_a_glossarys_translation_is_text():
    terms = {"Hund & Co": "<b> & *c*"}
    assert (
        translated("Bei Hund &amp; Co", Fake(), format="html", terms=terms)
        == "BEI &lt;b&gt; &amp; *c*"
    )
    assert (
        translated("Bei Hund & Co", Fake(), format="markdown", terms=terms) == r"BEI \<b> & \*c\*"
    )


def test_a_document_says_where_its_sentences_are_and_what_the_model_was_given():
    model = Fake({"Ja.": "Yes.", "Ein 🐕 Hund.": "A dog.", "Ein Hund.": "A dog."}.get)
    (done,) = translate_documents(
        [Document.parse("Ja. Ja.\n\n- Ein 🐕 Hund.", ("de", "en"))], model
    )
    assert done.starts == [0, 4, 11]
    assert model.batches == [["Ja.", "Ein 🐕 Hund."], ["Ein Hund."]]
    assert (done.text, done.attempts[2].input) == ("Yes. Yes.\n\n- A 🐕 dog.", "Ein Hund.")


@pytest.mark.parametrize("format", FORMATS)
def test_a_plain_sentence_is_not_parsed_and_comes_back_as_if_it_were(format):
    assert Document.parse("Ein Hund, der rennt.", ("de", "en"), format).parts is None
    rng = random.Random(0)
    for seed in range(300):
        text = "".join(rng.choices([*["Hund", "a", " "] * 4, *"好。,;:'-.!?_)3\t", "iv"], k=5))
        name = rng.choice(list(HOSTILE))
        alone, parsed = (
            translated(text + end, hostile(name, seed), format=format) for end in ("", "\n")
        )
        assert alone + "\n" == parsed, (text, name)


def test_an_unknown_format_is_refused():
    with pytest.raises(UserError, match="markdown, html or text, not 'pdf'"):
        Document.parse("Hund", ("de", "en"), "pdf")


@pytest.mark.parametrize(
    "text", [["Hund"], "\ud800", "a" * (MAX_DOCUMENT_CHARACTERS + 1)], ids=type
)
def test_what_is_not_a_document_is_refused(text):
    with pytest.raises(UserError, match="document"):
        Document.parse(text, ("de", "en"))


def test_an_endless_sentence_is_sent_in_pieces():
    text, model = "und ein Hund 10 000 " * 500, Fake()
    assert translated(text, model) == text.upper()
    assert max(map(len, model.batches[0])) <= 2000


WORDS = ["der", "Hund", "sieht", "eine", "Katze", "und", "rennt", "über", "die", "Wiese"]
SPANS = [
    *("https://example.com/Pfad?q=Z", "Max@Example.org", "%d", "%s", "%(Name)s", "{Wer}", "${x}"),
    *("`f(x)`", "&amp;", "🐕", "👨‍👩‍👧", "🇩🇪", "👍🏽", "1️⃣", "Zyx Corp"),
    *("5772", "10:30", "3,14", "v1.2.3", "2024-01-31", "7", "12"),
]


def random_phrase(rng, depth=0):
    parts = [rng.choice(WORDS)]
    for _ in range(rng.randrange(5)):
        if depth < 2 and rng.random() < 0.2:
            name = rng.choice(["b", "em", "span"])
            parts.append(f"<{name}>{random_phrase(rng, depth + 1)}</{name}>")
        else:
            parts.append(rng.choice(rng.choice([WORDS, SPANS])) + rng.choice(["", "", "", ","]))
    rng.shuffle(parts)
    return " ".join(parts)


def each_word(change):
    return lambda rng, text: " ".join(change(rng, word) for word in text.split())


FAULTS = {
    "copies": lambda rng, text: text,
    "silent": lambda rng, text: "",
    "lower-cases": lambda rng, text: text.lower(),
    "keeps words": lambda rng, text: letters_only(text),
    "cuts apart": lambda rng, text: " ".join(re.findall(r"\w+|\S", text)),
    "shuffles": lambda rng, text: " ".join(rng.sample(text.split(), len(text.split()))),
    "drops": each_word(lambda rng, word: word * (rng.random() < 0.7)),
    "duplicates": each_word(lambda rng, word: " ".join([word] * rng.choice([1, 1, 2]))),
    "merges repeats": lambda rng, text: re.sub(r"(.)\1", r"\1", text),
    "unknown marks": lambda rng, text: re.sub(r"[^\w\s,.]", " ⁇ ", text),
    "adds fragments": each_word(lambda rng, word: f"{word} {word[:-1]}"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_every_span_comes_back_once_whatever_the_model_does(fault):
    finder = SpanFinder(terms=["Zyx Corp"])
    for seed in range(40):
        rng = random.Random(seed)
        text = "".join(
            f"Ja {random_phrase(rng)}{rng.choice('.!?')}{gap}"
            for gap in rng.choices([" ", "\n", "\n\n  ", "\r\n- "], k=3)
        )
        model = Fake(lambda sentence, rng=rng: FAULTS[fault](rng, sentence))
        output = translated(text, model, terms=["Zyx Corp"])
        before, after = (
            [span.text for span in finder.find(each, plain_markup(each))] for each in (text, output)
        )
        assert sorted(after) == sorted(before), (text, output)
        for ordered in (r"</?\w+>", r"%[ds]", r"\r?\n"):
            assert re.findall(ordered, output) == re.findall(ordered, text), (text, output)
        rest = output
        for span in sorted(after, key=len, reverse=True):
            rest = rest.replace(span, " ")
        assert not re.search(
            r"(?i)[⁇/<>{}%@`$\d]|exam|pfad|zyx|john|\b(x|dj|tom|london|z)\b", rest
        ), (text, output)
        assert len(model.batches) <= MAX_BATCHES
