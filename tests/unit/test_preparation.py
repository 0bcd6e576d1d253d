"""Reading text, the cache of prepared data, and batches."""

import gzip
import io
import random
import unicodedata

import numpy as np
import pytest
from helpers import (
    data_settings,
    small_splits,
    text_data,
    training_text,
    write,
    write_corpus,
)

from nat_lightning import UserError
from nat_lightning.data.batch import content_ids
from nat_lightning.data.batching import CPU_GROWTH, GPU_GROWTH, UpdatePlan
from nat_lightning.data.preparation import prepare
from nat_lightning.text import lines


def prepared(folder, **changes):
    return prepare(data_settings(*text_data(folder), **changes))


def append(folder, split, source, target):
    for language, line in (("de", source), ("en", target)):
        with (folder / f"{split}.{language}").open("a") as file:
            file.write(f"{line}\n")


@pytest.mark.parametrize("seed", range(10))
def test_only_lf_ends_a_line_wherever_blocks_fall(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(lines, "_BLOCK_BYTES", rng.randint(1, 9))
    expected = [
        "".join(rng.choices("aä \u2028\x85\x0c\r犬", k=rng.randint(0, 8))).rstrip("\r")
        for _ in range(20)
    ]
    saved = "\ufeff" + rng.choice(["\n", "\r\n"]).join([*expected, "end"]) + rng.choice(["", "\n"])
    groups = lines.stream_lines(io.BytesIO(saved.encode()), "text")
    assert [line for group in groups for line in group] == [*expected, "end"]


def test_prepared_ids_decode_to_the_corpus_and_targets_come_first(corpus):
    data = prepared(corpus)
    assert training_text(data) == small_splits()["train"]
    highest = [max(side[i].max() for i in range(150)) for side in (data.sources, data.targets)]
    assert highest[1] + 1 == data.output_size < highest[0]


@pytest.mark.parametrize(
    "resave",
    [
        lambda raw: b"\xef\xbb\xbf" + raw,
        lambda raw: raw.replace(b"\n", b"\r\n"),
        lambda raw: raw.rstrip(b"\n"),
        lambda raw: raw + b"\n\n",
        gzip.compress,
    ],
    ids=["bom", "crlf", "no last newline", "blank lines at the end", "gzip"],
)
def test_how_a_side_was_saved_changes_nothing(resave, corpus):
    expected = prepared(corpus).fingerprint
    for path in list(corpus.glob("*.de")):
        content = resave(path.read_bytes())
        path.unlink()
        path.with_suffix(".de.gz" if resave is gzip.compress else ".de").write_bytes(content)
    assert prepared(corpus).fingerprint == expected


def test_odd_unicode_in_training_text_changes_nothing(corpus):
    expected, path = prepared(corpus).fingerprint, corpus / "train.de"
    path.write_text(
        unicodedata.normalize("NFD", path.read_text()).replace(" den ", "\u2028den\x85")
    )
    assert prepared(corpus).fingerprint == expected


def test_the_report_counts_what_is_dropped_and_what_overlaps(corpus):
    long = "Der Hund sieht " * 100
    for pair in ((long, "x"), ("x" * 30_000, "y"), ("", "Text"), ("Text", " "), ("\u200b", "Text")):
        append(corpus, "train", *pair)
    for pair in ((long, "x"), ("", ""), small_splits()["train"][3], ("犬", "dog")):
        append(corpus, "test", *pair)
    report = prepared(corpus).report
    assert (report["train"]["pairs"], report["train"]["dropped"]) == (
        150,
        {"too long": 2, "blank": 3},
    )
    assert (report["test"]["pairs"], report["test"]["sources_in_training"]) == (14, 2)
    assert report["test"]["unknown_rate"] == report["train"]["unknown_rate"] == 0
    assert prepared(corpus, robust=False).report["test"]["unknown_rate"] > 0


def test_the_cache_follows_content_and_settings(corpus, tmp_path):
    def caches(**changes):
        prepared(corpus, cache_dir=tmp_path / "cache", **changes)
        return len(list(tmp_path.glob("cache/prepared/*/prepared.json")))

    assert [
        caches(),
        caches(tokens_per_update=5),
        caches(vocab_size=150),
        caches(max_length=30),
    ] == [1, 1, 2, 3]
    (corpus / "valid.en").write_text((corpus / "valid.en").read_text().replace("the", "teh"))
    assert caches() == 4
    for ids in tmp_path.glob("cache/prepared/*/source.ids"):
        ids.write_bytes(ids.read_bytes()[:-4])
    with pytest.raises(UserError, match=r"source.ids is damaged"):
        caches()


class Numbered:
    """Sentence i is its length in copies of the id i + 5."""

    def __init__(self, lengths):
        self.lengths = lengths.astype(np.int32)

    def __getitem__(self, index):
        return np.full(self.lengths[index], index + 5)

    def joined(self, indices):
        return np.repeat(indices + 5, self.lengths[indices])


@pytest.mark.parametrize("seed", range(12))
def test_an_epoch_has_every_sentence_once_however_it_is_cut(seed):
    rng = np.random.default_rng(seed)
    count, budget = int(rng.choice([3, 60, 1500])), int(rng.choice([25, 700, 9000]))
    targets = rng.integers(1, 40, count)
    plan = UpdatePlan(
        Numbered(targets + rng.integers(0, 9, count)), Numbered(targets), budget, seed
    )
    micro, ranks, seen = int(rng.choice([60, 900, 10_000])), int(rng.choice([1, 2, 5])), []
    for step in range(plan.updates_per_epoch):
        shares = [plan.update(step, micro, rank, ranks) for rank in range(ranks)]
        batches = [batch for share in shares if share.weight for batch in share.batches]
        members = [content_ids(row)[0] - 5 for batch in batches for row in batch.target.tolist()]
        assert sorted(members) == sorted(np.concatenate(plan.sentences(step)))
        assert {(s.tokens, s.sentences) for s in shares} == {(targets[members].sum(), len(members))}
        assert shares[0].tokens <= budget + 3 * 40
        assert all(max(b.source.numel(), b.target.numel()) <= micro for b in batches)
        assert all(share.batches for share in shares)
        seen += members
    assert sorted(seen) == list(range(count))


def test_batches_are_bucketed_by_length_and_reshuffled_each_epoch():
    lengths = Numbered(np.random.default_rng(0).integers(1, 40, 3000))
    plan = UpdatePlan(lengths, lengths, 1000, 0)
    epochs = [
        [plan.sentences(start + i)[0] for i in range(10)] for start in (0, plan.updates_per_epoch)
    ]
    assert all(np.ptp(lengths.lengths[bucket]) <= 7 for bucket in epochs[0])
    assert all(set(first) != set(second) for first, second in zip(*epochs, strict=True))


@pytest.mark.parametrize("buckets", [2, 3])
def test_an_update_mixes_lengths_and_a_cpu_pads_none_of_them_to_another(buckets):
    lengths = Numbered(np.random.default_rng(buckets).integers(1, 40, 3000))
    plan = UpdatePlan(lengths, lengths, 1000, 0, buckets=buckets)
    steps = range(plan.updates_per_epoch)
    updates = [np.concatenate(plan.sentences(step)) for step in steps]
    assert sorted(np.concatenate(updates)) == list(range(3000))
    assert np.median([np.ptp(lengths.lengths[each]) for each in updates]) > 7

    def padded(growth):
        batches = (
            each for step in steps for each in plan.update(step, 4096, growth=growth).batches
        )
        return sum(each.target.numel() for each in batches) / (lengths.lengths + 2).sum()

    assert padded(CPU_GROWTH) < 1.03 < padded(GPU_GROWTH)


def test_unneeded_codes_beside_raw_text_are_ignored(tmp_path):
    corpus = write_corpus(tmp_path / "corpus")
    write(corpus / "codes", ["not BPE codes at all"])
    assert training_text(prepared(corpus)) == small_splits()["train"]


def test_lines_that_end_in_cr_alone_are_not_taken_for_one_line(tmp_path):
    (tmp_path / "mac.txt").write_bytes(b"one\rtwo\r")
    with pytest.raises(UserError, match=r"mac\.txt, line 1: lines end in CR"):
        list(lines.read_lines(tmp_path / "mac.txt"))
