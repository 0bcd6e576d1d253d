"""The prefix beam over a graph, against enumeration of its paths."""

import math
from collections import defaultdict
from itertools import combinations, groupby, pairwise

import pytest
import torch
from helpers import network, sentences

from nat_lightning.data.batch import content_ids, pad_sentences
from nat_lightning.search.dag_beam import best_sentences, prefix_beam_search
from nat_lightning.search.decoding import Decoding
from nat_lightning.text.vocabulary import PAD

DIGIT = 7


def random_graphs(seed, sizes=(8, 5, 3)):
    generator, most = torch.Generator().manual_seed(seed), max(sizes)
    order, last = torch.arange(most), torch.tensor(sizes)[:, None] - 1
    tokens = torch.randint(5, 8, (len(sizes), most), generator=generator)
    tokens = tokens.masked_fill((order == 0) | (order >= last), PAD)
    allowed = (order > order[:, None]) & (order <= last)[:, None]
    links = torch.randn(len(sizes), most, most, generator=generator)
    links = links.masked_fill(~allowed, -1e9).log_softmax(-1).masked_fill(~allowed, -torch.inf)
    return tokens, -torch.rand(tokens.shape, generator=generator), links


def enumerated(tokens, scores, links, merge, cap, penalty):
    inner, sums = (tokens != PAD).nonzero()[:, 0].tolist(), defaultdict(float)
    for path in (p for n in range(1, len(inner) + 1) for p in combinations(inner, n)):
        steps = sum(links[i, j] for i, j in pairwise([0, *path, inner[-1] + 1]))
        words = tokens[[*path]].tolist()
        if merge:
            words = [w for word, run in groupby(words) for w in (run if word == DIGIT else [word])]
        sums[*words] += math.exp(steps + scores[[*path]].sum())
    return {k: math.log(v) / len(k) ** penalty for k, v in sums.items() if len(k) <= cap}


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("penalty", [0, 1.1])
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_equals_enumeration(seed, penalty, merge):
    tokens, scores, links = random_graphs(seed)
    caps, decoding = torch.tensor([4, 9, 9]), Decoding(beam=100, length_penalty=penalty)
    found = best_sentences(tokens, scores, links, (tokens != DIGIT) & merge, caps, decoding)
    for row in range(3):
        wanted = enumerated(tokens[row], scores[row], links[row], merge, caps[row], penalty)
        listed = [
            (tuple(content_ids(words)), score)
            for words, score in zip(found.tokens[row].tolist(), found.scores[row].tolist())  # noqa: B905
            if score > -math.inf
        ]
        assert len(listed) == len(wanted)
        assert dict(listed) == pytest.approx(wanted, abs=1e-4)
        assert listed[0][0] == max(wanted, key=wanted.get)


def test_two_paths_that_spell_one_sentence_beat_a_likelier_path():
    tokens, links = torch.tensor([[PAD, 5, 6, 6, PAD]]), torch.full((1, 5, 5), -torch.inf)
    links[0, 0, 1:4], links[0, 1:4, 4] = torch.tensor([0.4, 0.3, 0.3]).log(), 0
    no_merging, caps = torch.zeros(1, 5, dtype=torch.bool), torch.tensor([3])
    found = best_sentences(tokens, torch.zeros(1, 5), links, no_merging, caps, Decoding(beam=2))
    assert found.tokens[0, :, 0].tolist() == [6, 5]
    assert found.scores[0].exp().tolist() == pytest.approx([0.6, 0.4])


@torch.inference_mode()
def test_a_sentences_beam_does_not_depend_on_its_batch():
    net, sources = network("dag"), sentences([6, 1, 3])

    def best(batch):
        decoding = Decoding(path="beam", beam=4, remove_repeats=True)
        found = prefix_beam_search(net, pad_sentences(batch), decoding)
        return [content_ids(row) for row in found.tokens[:, 0].tolist()]

    assert best(sources) == [best([each])[0] for each in sources]
