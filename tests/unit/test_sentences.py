# ruff: noqa: RUF001
import pytest

from nat_lightning.text.sentences import join_sentences, split_sentences, split_to_fit


@pytest.mark.parametrize(
    ("language", "marked"),
    [
        ("de", "Ein Hund rennt. |Eine Frau liest. |Zwei Kinder spielen."),
        ("de", "Dr. Müller kam am 3. Oktober z. B. mit ca. 5 Hunden. |Das ist Nr. 5."),
        ("de_AT", "Der 2. Mann lebte im 19. Jahrhundert. |Er ist 20. |Sie auch."),
        ("de", "Es kostet inkl. Versand 3,50 Euro, siehe Abb. 2 oben. |Gut."),
        ("de", "Er sagte: „Komm her. |Jetzt!“ |„Nein!“, rief sie. |»Wo?« |Da."),
        ("de", "Da ist ein Hund. |3 Katzen schlafen. |Nimm os.Path dafür."),
        ("de", "ein hund rennt z. b. hier. |eine frau liest."),
        ("de", "EIN HUND RENNT. |EINE FRAU LIEST."),
        ("en", 'Mr. Smith left at 5 p.m. on Monday. |"Why?" she asked. |No idea!'),
        ("de", "Es war Samstag, 26. Oktober, ihr großes 60. Jubiläum im Hl. Geist. |Ja."),
        ("en", "Ms. J.D. Ott works for Yahoo! at Ft. Meade. |She is 20. |Anna is 30."),
        ("fr-CA", "Quoi ? |Il part. |« Oui. » |Puis M. Dupont part."),
        ("es", "Hola. |¿Qué tal? |¡Bien!"),
        ("zh-CN", "你好。|他说：“走吧。”|我们走了！|“好吗？”|好"),
        ("ja", "これは「犬。」です。|猫です。"),
        ("hi", "यह है। |वह है।"),
        ("simple", "A dog runs. |A cat sleeps."),
    ],
)
def test_sentences_end_where_a_reader_ends_them(language, marked):
    expected = [sentence.strip() for sentence in marked.split("|")]
    assert split_sentences(marked.replace("|", ""), language) == expected


@pytest.mark.parametrize(
    ("language", "sentence", "space"),
    [("de", "Dr. Ott liest z. B. hier.", " "), ("zh", "你好。", "")],
)
def test_a_paragraph_longer_than_one_call_is_split_alike(language, sentence, space):
    assert split_sentences(space.join([sentence] * 2500), language) == [sentence] * 2500


@pytest.mark.parametrize(
    ("language", "sentences", "joined"),
    [
        ("en", ["One.", "", "Two."], "One. Two."),
        ("zh_CN", ["一。", "二。"], "一。二。"),
        ("ja", ["一。", "OK."], "一。OK."),
        ("zh", ["见 https://a.cn/x", "二。"], "见 https://a.cn/x 二。"),
        ("th", ["หนึ่ง", "สอง"], "หนึ่ง สอง"),
    ],
)
def test_sentences_are_joined_as_the_script_joins_them(language, sentences, joined):
    assert join_sentences(sentences, language) == joined


def test_a_long_line_is_not_cut_at_an_abbreviation():
    pieces = split_to_fit("Dr. Ott kam am 3. Mai. Er las.", lambda text: len(text) < 25, "de")
    assert pieces == ["Dr. Ott kam am 3. Mai.", "Er las."]
