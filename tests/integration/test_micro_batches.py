"""How micro-batches are built, and how their limit bounds the memory of every family."""

import threading

import numpy as np
import pytest
import torch
from cuda_branches import preset
from helpers import STEP, VOCAB, nat, sentences, small_splits, text_data, train, write_corpus

from nat_lightning.data.batch import Batch, pad_joined, pad_sentences
from nat_lightning.data.batching import UpdatePlan
from nat_lightning.data.prepared import ID_TYPE, LENGTH_TYPE, Sentences
from nat_lightning.layers.architecture import Architecture
from nat_lightning.training.datamodule import UpdateLoader

NARROW = "size=tiny", "size.width=16", "size.ffn_width=64", "size.heads=2"


def stored(folder, side, rows):
    np.concatenate(rows).astype(ID_TYPE).tofile(folder / f"{side}.ids")
    np.array(list(map(len, rows)), LENGTH_TYPE).tofile(folder / f"{side}.lengths")
    return Sentences(folder, side)


def bytes_for_each_counted_token(net, objective, length):
    pairs, kept = Batch.of(sentences([length] * 2), sentences([length] * 2, seed=1)), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        objective(net, pairs, STEP)
    lengths = torch.tensor([length + 2] * 2)
    return sum(each.nbytes() for each in kept.values()) / net.token_costs(lengths, lengths).sum()


@pytest.fixture(scope="module")
def plain_bytes():
    return bytes_for_each_counted_token(*preset("model=at", *NARROW, vocab_size=VOCAB)[:2], 20)


@pytest.mark.parametrize("model", ["layerglat", "layerglat_ctc", "dat", "layerglat_dat"])
def test_a_counted_token_takes_about_as_much_memory_in_every_family(model, plain_bytes):
    net, objective, _ = preset(f"model={model}", *NARROW, vocab_size=VOCAB)
    for length in (8, 50):
        assert bytes_for_each_counted_token(net, objective, length) < 2 * plain_bytes


@pytest.mark.parametrize("seed", range(3))
def test_costs_cut_an_update_without_changing_its_sentences(seed, tmp_path):
    rng, (net, *_) = np.random.default_rng(seed), preset("model=dat", *NARROW, vocab_size=VOCAB)
    sides = [stored(tmp_path, s, sentences(rng.integers(1, 40, 200), seed)) for s in "ab"]
    plan = UpdatePlan(*sides, 900, seed)

    def rows(batches):
        joined = (torch.cat([each.source, each.target], 1).tolist() for each in batches)
        return sorted([token for token in row if token >= 5] for each in joined for row in each)

    cut = [b for rank in (0, 1) for b in plan.update(seed, 2000, rank, 2, net.token_costs).batches]
    assert rows(cut) == rows(plan.update(seed, 2000).batches)
    for each in cut:
        cost = net.token_costs(torch.tensor(each.source.size(1)), torch.tensor(each.target.size(1)))
        assert len(each.source) * cost <= 2000 or len(each.source) == 1


@pytest.mark.parametrize("seed", range(3))
def test_padding_all_rows_at_once_equals_padding_each(seed, tmp_path):
    rng = np.random.default_rng(seed)
    side, chosen = stored(tmp_path, "a", sentences(rng.integers(1, 9, 30))), rng.integers(0, 30, 12)
    found = pad_joined(side.joined(chosen), side.lengths[chosen])
    assert torch.equal(found, pad_sentences([side[index] for index in chosen]))


@pytest.mark.parametrize("upsample", [1, 1.5, 2.33, 8, 16])
def test_the_longest_source_is_the_last_that_gets_all_its_positions(upsample):
    config = Architecture.uniform(family="dag", upsample=upsample, max_positions=1024)
    longest = config.longest_source + 2
    assert config.upsampled(longest) <= 1024 < config.upsampled(longest + 1)


def test_a_source_too_long_for_the_graph_is_reported_and_translated_in_pieces(tmp_path):
    splits = small_splits()
    long_pair = [" ".join(pair[side] for pair in splits["train"][:8]) for side in (0, 1)]
    splits = {name: [*pairs[:30], long_pair] for name, pairs in splits.items()}
    graph = "model=dat", "model.upsample=16", "model.network.max_positions=512", *NARROW
    corpus = text_data(write_corpus(tmp_path / "corpus", splits=splits))
    trained = train(tmp_path / "run", *corpus, *graph, "trainer.max_steps=1").ok()
    assert "training sources have over 30 tokens" in trained.err
    found = nat("translate", tmp_path / "run", stdin=f"{long_pair[0]}\n").ok()
    assert "more than this model's limit of 30. It is translated in" in found.err


def test_the_loader_builds_the_plans_updates_ahead_in_another_thread(tmp_path, monkeypatch):
    plan = UpdatePlan(*(stored(tmp_path, side, sentences(range(1, 30))) for side in "ab"), 100, 0)
    wanted = [plan.update(step, 4096).batches[0].source for step in range(plan.updates_per_epoch)]
    update, threads, second_begun = plan.update, set(), threading.Event()

    def watched(step, *share):
        threads.add(threading.current_thread())
        if step == 1:
            second_begun.set()
        return update(step, *share)

    monkeypatch.setattr(plan, "update", watched)
    updates = iter(UpdateLoader(plan, 4096, None))
    first = next(updates)
    assert second_begun.wait(60) and first.waited > 0
    torch.testing.assert_close([each.batches[0].source for each in (first, *updates)], wanted)
    assert threading.current_thread() not in threads
