"""nat-score, and the counts of repeated words."""

import shutil

import pytest
from helpers import nat, write
from support.scoring import REFERENCES, score, write_outputs

from nat_lightning.evaluation.scores import repeat_rate, split_compounds


@pytest.fixture
def files(tmp_path):
    return write_outputs(tmp_path)


def test_the_tokenizer_follows_the_language(tmp_path):
    text = write(tmp_path / "test.zh", ["一只狗在草地上奔跑。", "两个孩子在海边玩耍。"])
    scores = score(text, text)
    assert (round(scores["bleu"]), "tok:zh" in scores["signature"]) == (100, True)
    assert score(text, shutil.copy(text, "ref.txt")) == scores


@pytest.mark.filterwarnings("ignore:BLEU for Japanese")
def test_japanese_is_known_by_its_script(tmp_path):
    text = write(
        tmp_path / "out.txt", ["犬が公園で元気に走っています。", "二人の子供が海で遊んでいる。"]
    )
    scores = score(text, text)
    assert (round(scores["bleu"]), scores["ter"]) == (100, 0)
    assert "tok:char" in scores["signature"] or "tok:ja-mecab" in scores["signature"]


def test_ter_is_bounded_for_the_whole_file(tmp_path):
    words = [f"w{number}" for number in range(240)]
    ours, gold = (write(tmp_path / f"{n}", [" ".join(words[::n])] * 149) for n in (1, -1))
    outcome = nat("score", ours, gold).ok()
    assert "TER is left out" in outcome.err
    assert "TER" not in outcome.out


def wmt_xml(path, *texts):
    """Each text is its element, its attributes and its segments, by document."""

    def element(tag, attributes, segments):
        body = "".join(f'<seg id="{n}">{text}</seg>\n' for n, text in enumerate(segments, 1))
        return f"<{tag} {attributes}><p>{body}</p></{tag}>"

    documents = [
        f'<doc id="{name}" {kind}>{"".join(element(*t[:2], t[2][cut]) for t in texts)}</doc>'
        for name, kind, cut in (
            ("a", "", slice(2)),
            ("s", 'testsuite="x"', slice(1)),
            ("b", "", slice(2, 9)),
        )
    ]
    return write(path, ["<dataset>", *documents, "</dataset>"])


def test_wmt_xml_is_scored_by_its_own_texts(tmp_path):
    gold, other = REFERENCES[:5], REFERENCES[5:10]
    output = [line.replace(" the ", " a ", 1) for line in gold]
    src, ref = ("src", 'lang="de"', ["Ein Hund."] * 6), ("ref", 'translator="A"', [*gold, ""])
    hyp = ("hyp", 'system="S"', [*output, "Not scored."])
    plain = write(tmp_path / "hyp.txt", output)
    expected = score(plain, write(tmp_path / "ref.txt", gold))
    assert expected["bleu"] < 100
    references, both = (
        wmt_xml(tmp_path / "r.xml", src, ref),
        wmt_xml(tmp_path / "b.xml", src, ref, hyp),
    )
    assert score(wmt_xml(tmp_path / "h.xml", src, hyp), references) == expected
    assert score(plain, references) == score(both, both) == expected

    second = ("ref", 'translator="B"', other), ("hyp", 'system="T"', other)
    many = wmt_xml(tmp_path / "m.xml", src, *second, ref, hyp)
    nat("score", many, many).refused("B, A", "--translator")
    nat("score", many, references).refused("T, S", "--system")
    assert score(many, many, "--translator", "A", "--system", "S") == expected
    nat("score", wmt_xml(tmp_path / "s.xml", src), references).refused("no <hyp>")
    nat("score", wmt_xml(tmp_path / "c.xml", (*hyp[:2], output[:3])), references).refused(
        "segment 2 of b"
    )
    both.write_text('<!DOCTYPE dataset [<!ENTITY a "b">]>' + both.read_text().replace("Ein", "&a;"))
    nat("score", plain, both).refused("&a; is not expanded")


def test_files_that_do_not_match_are_refused(files, tmp_path):
    first, _, reference = files
    expected = score(first, reference)
    first.write_bytes(b"\xef\xbb\xbf" + first.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert score(first, reference) == expected
    nat("score", write(tmp_path / "short", REFERENCES[:7]), reference).refused("short has 7", "200")
    nat("score", reference, tmp_path / "short").refused("has 200", "short has 7")
    nat("score", first, write(tmp_path / "empty", [])).refused("empty is empty")
    nat("score", "nothing", reference).refused("nothing")


def test_subwords_left_in_the_text_get_a_warning(tmp_path):
    text = write(tmp_path / "bpe", ["a sm@@ all dog runs"])
    assert "inflate BLEU" in nat("score", text, text).ok().err


def test_compounds_and_repeats():
    assert split_compounds("a-b-c x - y") == "a ##AT##-##AT## b-c x - y"
    assert repeat_rate(["a a a b", "b c c d"]) == 3 / 8
