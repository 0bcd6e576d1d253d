"""The Universal Dependencies treebanks."""

from collections import Counter

from support.treebanks import read

from nat_lightning.analysis.sentences import treebank_language


def test_the_real_treebanks_load(real_data):
    found = {}
    for path in sorted(real_data.glob("treebanks/*.conllu")):
        sentences, skipped = read(path)
        lines = path.read_text().split("\n")
        texts = [line.removeprefix("# text = ") for line in lines if line.startswith("# text = ")]
        assert [each.text.split() for each in sentences] == [text.split() for text in texts]
        relations = Counter(e.relation for each in sentences for e in each.examples)
        assert relations["amod"] == sum("\tamod\t" in line for line in lines)
        found[path.name[:6]] = (
            treebank_language(path),
            relations["coreference"] > 300,
            bool(skipped),
        )
    assert found["de_pud"] == ("de", False, False)
    assert found["en_gum"] == ("en", True, True)
