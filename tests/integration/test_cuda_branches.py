"""Every model's training step and every search, through the GPU's branches, on the CPU."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import pytest
import torch
from cuda_branches import Counts, cuda_branches, preset
from helpers import ROOT, STEP, VOCAB, batch, gradients, network, sentences

from nat_lightning.data.batch import pad_sentences
from nat_lightning.models.families import search_for
from nat_lightning.objectives.losses import update_loss
from nat_lightning.search.decoding import Decoding
from nat_lightning.search.registry import SEARCHES as REGISTERED

MODELS = [(path.stem,) for path in sorted((ROOT / "conf/model").glob("*.yaml"))]
MODELS += [(model, "model.bigram_share=1") for model in ("layerglat_ctc", "layerglat_dat")]
MODELS += [(model, "recipe=paper") for model in ("layerglat", "layerglat_ctc", "dat", "at")]
MODELS += [("layerglat_dat", "model.objective.drawn_pieces=4")]
HALVES = pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
SEARCHES = [
    ("parallel", "held", "mask_predict", {"iterations": 3, "length_beam": 2}),
    ("parallel", "predictions", "mask_predict", {"remove_repeats": True, "layers": 2}),
    ("parallel", "held", "threshold", {"iterations": 3, "threshold": 0.2}),
    ("disco", "none", "easy_first", {"iterations": 3, "length_beam": 2}),
    ("ctc", "held", "ctc", {"iterations": 2}),
    ("dag", "none", "dag", {"path": "lookahead", "remove_repeats": True}),
    ("dag", "held", "dag", {"path": "viterbi"}),
    ("dag", "held", "dag_beam", {"path": "beam", "beam": 3}),
    ("autoregressive", "none", "beam", {"beam": 3}),
]


@cache
def narrow(model, *overrides):
    size = "size=tiny", "size.width=16", "size.ffn_width=24", "size.heads=2", "model.dropout=0"
    return preset(f"model={model}", *size, *overrides, vocab_size=VOCAB)[:2]


def step(net, objective, pairs, half=None):
    """The loss, and its gradient scaled as GradScaler does."""
    torch.manual_seed(0)
    with torch.autocast("cpu", half) if half else nullcontext():
        loss = update_loss(objective(net, pairs, STEP), pairs.content_tokens, len(pairs.target))
    found = gradients(net, 256 * loss)
    assert found.keys() == dict(net.named_parameters()).keys()
    return loss, torch.cat([each.flatten() for each in found.values()])


@HALVES
@pytest.mark.parametrize("model", MODELS, ids=" ".join)
def test_a_training_step_is_close_to_the_cpus_in_fp32(model, half):
    exact_loss, exact = step(*narrow(*model), batch())
    with cuda_branches():
        loss, gradient = step(*narrow(*model), batch(), half)
    assert loss.dtype == torch.float32
    torch.testing.assert_close(loss, exact_loss, rtol=0.02, atol=0)
    # Rounding can change an argmax that is fed upward, so only the direction is compared.
    assert torch.cosine_similarity(gradient, exact, 0) > 0.95
    assert not torch.equal(gradient, exact)


@pytest.mark.parametrize(
    ("model", "syncs"), [("layerglat", 1), ("dat", 1), ("layerglat_dat", 1), ("layerglat_ctc", 7)]
)
def test_a_micro_batch_seldom_waits_for_the_device(model, syncs):
    (net, objective), pairs = narrow(model), batch()
    with cuda_branches(), Counts() as counts:
        step(net, objective, pairs)
    assert counts.syncs == syncs


@HALVES
@pytest.mark.parametrize(("family", "feedback", "name", "settings"), SEARCHES)
def test_a_search_is_close_to_the_cpus_in_fp32(family, feedback, name, settings, half):
    net, source = network(family, feedback), pad_sentences(sentences([5, 1, 7, 3, 4, 2]))
    decoding = replace(Decoding(**settings), search=name)
    search = search_for(net.architecture, decoding)
    with torch.inference_mode():
        exact = search(net, source, decoding)
        with cuda_branches():
            branched = search(net, source, decoding)
            with torch.autocast("cpu", half):
                rounded = search(net, source, decoding)
    assert torch.equal(branched.tokens, exact.tokens)
    torch.testing.assert_close(branched.scores, exact.scores, atol=1e-4, rtol=1e-4)
    assert rounded.scores.dtype == torch.float32
    assert rounded.scores[:, 0].isfinite().all()
    # A near tie can send a sentence another way, but not most of them.
    assert (rounded.scores - exact.scores)[:, 0].abs().median() < 0.05


def test_the_second_device_refuses_a_tensor_that_was_left_on_the_host():
    states = torch.zeros(3)
    with cuda_branches():
        left = torch.arange(3) * 2
        assert (states + left.to(states.device))[left[:1]] == 0
        with pytest.raises(RuntimeError, match="add mixes"):
            states + left


def test_every_search_of_ours_is_listed():
    ours = {n for n in REGISTERED.names() if REGISTERED.provider(n) is None}
    assert ours == {name for _, _, name, _ in SEARCHES}
