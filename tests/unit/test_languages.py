"""Tags with regions and scripts without spaces, in filters, word rules and scores."""

import random
from importlib.util import find_spec

import pytest
from helpers import data_settings, small_splits, text_data, write, write_corpus
from sacrebleu.metrics import BLEU
from support.scoring import score

from nat_lightning.base.errors import TranslationWarning
from nat_lightning.data.preparation import prepare
from nat_lightning.evaluation.scores import Bleu, full_scores
from nat_lightning.text.words import WordRules

ENGLISH = "Two children are playing with a dog on the beach."
UNSPACED = {
    "zh_CN": "两个孩子在海滩上和一只狗玩耍。",
    "ja-JP": "二人の子供が浜辺で犬と遊んでいます。",
    "th": "เด็กสองคนกำลังเล่นกับสุนัขบนชายหาด",
    "lo": "ເດັກນ້ອຍສອງຄົນກຳລັງຫຼິ້ນກັບໝາຢູ່ຫາດຊາຍ",
    "khm": "ក្មេងពីរនាក់កំពុងលេងជាមួយឆ្កែនៅលើឆ្នេរ។",
    "my": "ကလေးနှစ်ယောက်ကမ်းခြေမှာခွေးနဲ့ကစားနေကြတယ်။",
}


def prepared(folder, target, pairs, **changes):
    splits = dict.fromkeys(("train", "valid", "test"), pairs)
    write_corpus(folder, languages=("en", target), splits=splits)
    return prepare(data_settings(*text_data(folder), src="en", tgt=target, **changes))


@pytest.mark.parametrize("robust", [True, False])
@pytest.mark.parametrize("tag", UNSPACED)
def test_filters_keep_ordinary_pairs_in_unspaced_scripts(tag, robust, tmp_path):
    line = UNSPACED[tag]
    pairs = [(ENGLISH, line), ("Yes.", line), (f"{ENGLISH} " * 2, line * 5)]
    data = prepared(tmp_path, tag, pairs, max_ratio=2.5, max_words=25, robust=robust)
    assert data.report["train"]["dropped"] == {"length ratio": 1, "too many words": 1}


@pytest.mark.parametrize("tag", ["th", "lo", "khm", "my"])
def test_unspaced_text_scores_100_against_itself_with_or_without_its_tag(tag, tmp_path):
    assert Bleu([UNSPACED[tag]], [UNSPACED[tag]], language=tag).score == pytest.approx(100)
    text = write(tmp_path / "reference.txt", [UNSPACED[tag]])
    scores = score(text, text)
    assert round(scores["bleu"]) == 100 and "tok:char" in scores["signature"]


@pytest.mark.parametrize(("tag", "package"), [("ja-JP", "MeCab"), ("kor", "mecab_ko")])
def test_without_mecab_characters_are_counted_and_the_user_is_told(tag, package):
    line = [f"{UNSPACED['ja-JP']}{tag}"]
    if find_spec(package):
        pytest.skip(f"{package} is installed")
    with pytest.warns(TranslationWarning, match=r"pip install 'sacrebleu\["):
        assert "tok:char" in Bleu(line, line, language=tag).signature


def test_a_region_has_its_languages_rules(tmp_path):
    french = prepared(tmp_path / "fr", "fr-CA", [("The man.", "L'homme.")] * 3, tokenizer="bpe")
    assert french.tokenizer.rules.tokenize(["L'homme"], "target") == ["L&apos; homme"]
    romanian = prepared(tmp_path / "ro", "RO_md", [("And.", "Şi.")])
    assert romanian.tokenizer.decode(romanian.targets[0].tolist()) == "Și."
    assert "tok:zh" in Bleu(["狗"], ["狗"], language="zh-Hant-TW").signature
    stored_earlier = WordRules("en", "fr-CA", moses=True)
    assert stored_earlier.tokenize(["L'homme"], "target") == ["L &apos; homme"]


@pytest.mark.parametrize(
    ("tag", "line"),
    [
        *UNSPACED.items(),
        ("hi", "मैं ठीक हूँ।"),
        ("ar", "كيف حالك؟"),
        ("fr", "«\u00a0Qui\u00a0»\u202f?"),
    ],
)
def test_moses_gives_back_the_text_of_any_script(tag, line):
    rules = WordRules("en", tag, moses=True, robust=True, knows_languages=True)
    assert rules.detokenize(rules.tokenize([line], "target")[0], "target") == line


@pytest.mark.parametrize("seed", range(20))
def test_bleu_is_sacrebleus_to_every_digit(seed):
    rng = random.Random(seed)

    def lines(words):
        return [" ".join(rng.choices(words, k=rng.randint(0, seed))) for _ in range(30)]

    references, hypotheses = lines(["a", "b,", "B", "c"]), lines(["a", "b", "B", "new"])
    for convention, options in {
        "sacrebleu": {},
        "tokenized": {"tokenize": "none", "smooth_method": "none"},
    }.items():
        metric = BLEU(lowercase=seed % 2 == 1, **options)
        ours = Bleu(hypotheses, references, convention, "en", seed % 2 == 1)
        assert ours.score == metric.corpus_score(hypotheses, [references]).score
        assert ours.signature == str(metric.get_signature())


def test_ter_is_left_out_of_a_very_long_line_saying_why():
    words = [f"w{index % 40}" for index in range(470)]
    bleu = Bleu(["a", " ".join(reversed(words))], ["a", " ".join(words)])
    with pytest.warns(TranslationWarning, match="line 2 has 470 words"):
        scores = full_scores(bleu)
    assert "ter" not in scores and "chrf" in scores


def test_leaks_are_counted_whatever_their_case_and_spacing(tmp_path):
    train = small_splits()["train"]
    test = [(train[0][0].upper(), "x"), (train[1][0].replace(" ", "  ") + " ", "y"), ("Neu.", "z")]
    folder = write_corpus(tmp_path, splits={**small_splits(), "test": test})
    assert prepare(data_settings(*text_data(folder))).report["test"]["sources_in_training"] == 2
